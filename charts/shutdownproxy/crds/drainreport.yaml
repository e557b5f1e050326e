---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: drainreports.shutdownproxy.github.io
spec:
  group: shutdownproxy.github.io
  names:
    kind: DrainReport
    listKind: DrainReportList
    plural: drainreports
    singular: drainreport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.pods.injected
      name: Injected
      type: integer
    - jsonPath: .status.pods.versions
      name: Version
      type: string
    - jsonPath: .status.pods.rulesMissing
      name: No rules
      type: integer
    - jsonPath: .status.shutdowns
      name: Shutdowns
      type: integer
    - jsonPath: .status.notClean
      name: Not clean
      type: integer
    - jsonPath: .status.requestsCut
      name: Requests cut
      type: integer
    - jsonPath: .status.streamsCut
      name: Streams cut
      priority: 1
      type: integer
    - jsonPath: .status.longestLag
      name: Longest lag
      type: string
    - jsonPath: .status.lastShutdown
      name: Last
      type: date
    - jsonPath: .status.latest[0].outcome
      name: Last outcome
      priority: 1
      type: string
    - jsonPath: .status.advice
      name: Advice
      type: string
    - jsonPath: .status.pods.notReached
      name: Not reached
      priority: 1
      type: integer
    - jsonPath: .status.pods.withoutRules
      name: Pods with no rules
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: DrainReport is the record of one workload's shutdowns. shutdownproxy's
          controller writes it, and it goes with the workload.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: Status has the totals since the record began, and what the
              latest shutdowns show.
            properties:
              advice:
                description: Advice is the newest advice in latest.
                type: string
              counted:
                description: Counted is the controller's own note of the shutdowns
                  that it could see again. It is written with the totals, so that
                  none is added twice.
                items:
                  description: Counted stands for a run of a container whose end is
                    in the totals.
                  properties:
                    gone:
                      description: Gone is when the pod was first missed.
                      format: date-time
                      type: string
                    pod:
                      description: Pod is a digest of the pod's UID.
                      type: string
                    run:
                      description: Run is a digest of the container's ID.
                      type: string
                  type: object
                type: array
              lastShutdown:
                format: date-time
                type: string
              latest:
                description: Latest has the latest shutdowns, newest first.
                items:
                  description: Shutdown is what is kept of one report.
                  properties:
                    advice:
                      description: Advice is codes, separated by commas.
                      type: string
                    capture:
                      description: Capture says whether the rules of --capture were
                        installed or missing.
                      type: string
                    drain:
                      description: Drain is how long the drain took.
                      maxLength: 32
                      pattern: ^([0-9]{1,4}(\.[0-9]+)?(h|m|s|ms))+$
                      type: string
                    exitCode:
                      description: ExitCode is the container's, as the kubelet saw
                        it.
                      format: int32
                      type: integer
                    lag:
                      description: Lag is how long new connections went on arriving,
                        where that was a measure of routing.
                      maxLength: 32
                      pattern: ^([0-9]{1,4}(\.[0-9]+)?(h|m|s|ms))+$
                      type: string
                    lateConnections:
                      format: int64
                      type: integer
                    observed:
                      description: 'Observed says how much the counts could see: requests,
                        connections or nothing.'
                      type: string
                    outcome:
                      description: Outcome is the report's, or else unreported or
                        restarted.
                      type: string
                    pod:
                      type: string
                    requestsCut:
                      format: int64
                      type: integer
                    requestsServed:
                      format: int64
                      type: integer
                    serverErrors:
                      format: int64
                      type: integer
                    streamsCut:
                      format: int64
                      type: integer
                    time:
                      format: date-time
                      type: string
                    trigger:
                      description: Trigger is what starts a termination.
                      type: string
                  type: object
                maxItems: 20
                type: array
              longestLag:
                description: LongestLag is the longest lag in latest.
                maxLength: 32
                pattern: ^([0-9]{1,4}(\.[0-9]+)?(h|m|s|ms))+$
                type: string
              notClean:
                description: NotClean counts those with any outcome but clean.
                format: int64
                type: integer
              outcomes:
                additionalProperties:
                  format: int64
                  type: integer
                description: Outcomes counts the shutdowns by outcome.
                type: object
              pods:
                description: Pods describes the workload's present pods that run shutdownproxy.
                properties:
                  injected:
                    description: Injected counts them.
                    format: int64
                    type: integer
                  notReached:
                    description: NotReached counts those that have --capture, and
                      did not answer when they were asked about its rules.
                    format: int64
                    type: integer
                  rulesMissing:
                    description: RulesMissing counts those that have --capture, and
                      say that they lack its rules.
                    format: int64
                    type: integer
                  versions:
                    description: Versions has the tags or digests of their shutdownproxy
                      images, separated by commas.
                    type: string
                  withoutRules:
                    description: WithoutRules names up to 20 of those, separated by
                      commas.
                    type: string
                type: object
              requestsCut:
                format: int64
                type: integer
              shutdowns:
                description: Shutdowns counts them since the record was made.
                format: int64
                type: integer
              streamsCut:
                format: int64
                type: integer
              workload:
                description: Workload is KIND/NAME.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}

# Run with: promtool test rules controller-alerts_test.yaml
# A series has one value a minute. A check without exp_alerts expects none.
rule_files: [controller-alerts.yaml]
tests:
  - name: a cut fires once for both replicas, and a new replica's old total does not
    interval: 1m
    input_series:
      - {series: 'shutdownproxy_workload_requests_cut_total{pod="a", workload_namespace="shop", workload="Deployment/bad"}', values: 0x4 2x30}
      - {series: 'shutdownproxy_workload_requests_cut_total{pod="b", workload_namespace="shop", workload="Deployment/bad"}', values: 0x4 2x30}
      - {series: 'shutdownproxy_workload_streams_cut_total{pod="a", workload_namespace="shop", workload="Deployment/bad"}', values: 0x35}
      - {series: 'shutdownproxy_workload_streams_cut_total{pod="b", workload_namespace="shop", workload="Deployment/bad"}', values: 0x35}
      - {series: 'shutdownproxy_workload_requests_cut_total{pod="new", workload_namespace="shop", workload="Deployment/good"}', values: _x3 7x30}
      - {series: 'shutdownproxy_workload_streams_cut_total{pod="new", workload_namespace="shop", workload="Deployment/good"}', values: _x3 0x30}
    alert_rule_test:
      - {alertname: ShutdownproxyShutdownLostTraffic, eval_time: 4m}
      - alertname: ShutdownproxyShutdownLostTraffic
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, workload_namespace: shop, workload: Deployment/bad}
            exp_annotations:
              summary: A shutdown of Deployment/bad in shop cut requests or streams
              description: kubectl get drainreports has the count and the advice.
      - {alertname: ShutdownproxyShutdownLostTraffic, eval_time: 25m}

  - name: a missing report fires, and clean shutdowns do not
    interval: 1m
    input_series:
      - {series: 'shutdownproxy_workload_shutdowns_total{workload_namespace="shop", workload="Deployment/web", outcome="clean"}', values: 0+1x10}
      - {series: 'shutdownproxy_workload_shutdowns_total{workload_namespace="shop", workload="Deployment/web", outcome="unreported"}', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: ShutdownproxyShutdownNotClean, eval_time: 4m}
      - alertname: ShutdownproxyShutdownNotClean
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: info, workload_namespace: shop, workload: Deployment/web, outcome: unreported}
            exp_annotations:
              summary: A shutdown of Deployment/web in shop ended as unreported
              description: The workload's Events name the pod.

  - name: a pod that was refused or missed fires, and one that was skipped does not
    interval: 1m
    input_series:
      - {series: 'shutdownproxy_controller_admissions_total{result="skipped"}', values: 0+9x40}
      - {series: 'shutdownproxy_controller_admissions_total{result="refused"}', values: 0x4 1x35}
      - {series: shutdownproxy_controller_missed_total, values: 0x30 1x9}
    alert_rule_test:
      - {alertname: ShutdownproxyPodsNotWired, eval_time: 4m}
      - alertname: ShutdownproxyPodsNotWired
        eval_time: 6m
        exp_alerts: &missed
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Pods that should have shutdownproxy run without it
              description: kubectl get events -A --field-selector reason=NotWired says which, and why.
      - {alertname: ShutdownproxyPodsNotWired, eval_time: 25m}
      - {alertname: ShutdownproxyPodsNotWired, eval_time: 33m, exp_alerts: *missed}

  - name: the loss of both replicas fires, and that of one does not
    interval: 1m
    input_series:
      - {series: 'shutdownproxy_controller_admissions_total{pod="a", result="watch"}', values: 0x1 stale}
      - {series: 'shutdownproxy_controller_admissions_total{pod="b", result="watch"}', values: 0x10 stale}
    alert_rule_test:
      - {alertname: ShutdownproxyControllerDown, eval_time: 14m}
      - alertname: ShutdownproxyControllerDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No replica of shutdownproxy's controller can be scraped
              description: If it is down, new pods start without shutdownproxy, and deleted pods' reports are lost.

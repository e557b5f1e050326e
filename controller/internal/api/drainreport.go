// Package api defines the DrainReport. After a change, run `make generate`, which writes the deep copies and the chart's CRD.
// The comments on the types and their fields become the CRD's descriptions.
//
// +groupName=shutdownproxy.github.io
// +versionName=v1alpha1
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package api

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shutdownproxy/shutdownproxy/drain"
)

// The outcomes that only the collector gives.
const (
	// Unreported appears only in a DrainReport. It means that the pod left no report, as after a forced deletion.
	Unreported drain.Outcome = "unreported"
	// Restarted appears only in a DrainReport. It means that the app restarted beside its sidecar.
	Restarted drain.Outcome = "restarted"
)

// Outcomes are those that a pod can give, and the collector's own.
var Outcomes = slices.Concat(drain.Outcomes, []drain.Outcome{Unreported, Restarted})

// DrainReport is the record of one workload's shutdowns. shutdownproxy's controller writes it, and it goes with the workload.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="Injected",type=integer,JSONPath=".status.pods.injected"
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=".status.pods.versions"
// +kubebuilder:printcolumn:name="No rules",type=integer,JSONPath=".status.pods.rulesMissing"
// +kubebuilder:printcolumn:name="Shutdowns",type=integer,JSONPath=".status.shutdowns"
// +kubebuilder:printcolumn:name="Not clean",type=integer,JSONPath=".status.notClean"
// +kubebuilder:printcolumn:name="Requests cut",type=integer,JSONPath=".status.requestsCut"
// +kubebuilder:printcolumn:name="Streams cut",type=integer,JSONPath=".status.streamsCut",priority=1
// +kubebuilder:printcolumn:name="Longest lag",type=string,JSONPath=".status.longestLag"
// +kubebuilder:printcolumn:name="Last",type=date,JSONPath=".status.lastShutdown"
// +kubebuilder:printcolumn:name="Last outcome",type=string,JSONPath=".status.latest[0].outcome",priority=1
// +kubebuilder:printcolumn:name="Advice",type=string,JSONPath=".status.advice"
// +kubebuilder:printcolumn:name="Not reached",type=integer,JSONPath=".status.pods.notReached",priority=1
// +kubebuilder:printcolumn:name="Pods with no rules",type=string,JSONPath=".status.pods.withoutRules",priority=1
type DrainReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            Status `json:"status"`
}

// Status has the totals since the record began, and what the latest shutdowns show.
type Status struct {
	// Workload is KIND/NAME.
	Workload string `json:"workload"`
	// Pods describes the workload's present pods that run shutdownproxy.
	Pods *Pods `json:"pods,omitempty"`
	// Shutdowns counts them since the record was made.
	Shutdowns int64 `json:"shutdowns"`
	// NotClean counts those with any outcome but clean.
	NotClean    int64 `json:"notClean"`
	RequestsCut int64 `json:"requestsCut"`
	StreamsCut  int64 `json:"streamsCut"`
	// Outcomes counts the shutdowns by outcome.
	Outcomes map[drain.Outcome]int64 `json:"outcomes,omitempty"`

	// Latest has the latest shutdowns, newest first.
	// +kubebuilder:validation:MaxItems=20
	Latest []Shutdown `json:"latest,omitempty"`
	// LongestLag is the longest lag in latest.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,4}(\.[0-9]+)?(h|m|s|ms))+$`
	// +kubebuilder:validation:MaxLength=32
	LongestLag metav1.Duration `json:"longestLag,omitzero"`
	// Advice is the newest advice in latest.
	Advice       string      `json:"advice,omitempty"`
	LastShutdown metav1.Time `json:"lastShutdown,omitzero"`

	// Counted is the controller's own note of the shutdowns that it could see again. It is written with the totals, so that none is added twice.
	Counted []Counted `json:"counted,omitempty"`
}

// Pods leaves out those that are stopping or have finished.
type Pods struct {
	// Injected counts them.
	Injected int64 `json:"injected"`
	// Versions has the tags or digests of their shutdownproxy images, separated by commas.
	Versions string `json:"versions,omitempty"`
	// RulesMissing counts those that have --capture, and say that they lack its rules.
	RulesMissing int64 `json:"rulesMissing"`
	// WithoutRules names up to 20 of those, separated by commas.
	WithoutRules string `json:"withoutRules,omitempty"`
	// NotReached counts those that have --capture, and did not answer when they were asked about its rules.
	NotReached int64 `json:"notReached"`
}

// Shutdown is what is kept of one report.
type Shutdown struct {
	Pod  string      `json:"pod"`
	Time metav1.Time `json:"time"`
	// Outcome is the report's, or else unreported or restarted.
	Outcome drain.Outcome `json:"outcome"`
	Trigger drain.Trigger `json:"trigger,omitempty"`
	// Observed says how much the counts could see: requests, connections or nothing.
	Observed        drain.Observation `json:"observed,omitempty"`
	RequestsServed  int64             `json:"requestsServed,omitempty"`
	RequestsCut     int64             `json:"requestsCut,omitempty"`
	StreamsCut      int64             `json:"streamsCut,omitempty"`
	LateConnections int64             `json:"lateConnections,omitempty"`
	ServerErrors    int64             `json:"serverErrors,omitempty"`
	// Capture says whether the rules of --capture were installed or missing.
	Capture drain.Capture `json:"capture,omitempty"`
	// Drain is how long the drain took.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,4}(\.[0-9]+)?(h|m|s|ms))+$`
	// +kubebuilder:validation:MaxLength=32
	Drain metav1.Duration `json:"drain,omitzero"`
	// Lag is how long new connections went on arriving, where that was a measure of routing.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^([0-9]{1,4}(\.[0-9]+)?(h|m|s|ms))+$`
	// +kubebuilder:validation:MaxLength=32
	Lag metav1.Duration `json:"lag,omitzero"`
	// ExitCode is the container's, as the kubelet saw it.
	ExitCode int32 `json:"exitCode,omitempty"`
	// Advice is codes, separated by commas.
	Advice string `json:"advice,omitempty"`
}

// Counted stands for a run of a container whose end is in the totals.
type Counted struct {
	// Pod is a digest of the pod's UID.
	Pod string `json:"pod"`
	// Run is a digest of the container's ID.
	Run string `json:"run"`
	// Gone is when the pod was first missed.
	Gone metav1.Time `json:"gone,omitzero"`
}

// DrainReportList is a list of records.
//
// +kubebuilder:object:root=true
type DrainReportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []DrainReport `json:"items"`
}

// AddToScheme makes the types known to a client.
func AddToScheme(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "shutdownproxy.github.io", Version: "v1alpha1"}
	scheme.AddKnownTypes(version, &DrainReport{}, &DrainReportList{})
	metav1.AddToGroupVersion(scheme, version)
}

package manifest

// AnnotationPrefix begins the annotations that set options for one workload.
const AnnotationPrefix = "shutdownproxy/"

// Setting is the rest of such an annotation's name.
type Setting string

// The settings. Their comments are the manual's.
const (
	// SettingInject is "false" to leave a workload out, or "true" to inject one that would be skipped, such as a Job.
	SettingInject Setting = "inject"
	// SettingDrain is the same as --drain.
	SettingDrain Setting = "drain"
	// SettingCapture is the same as --capture.
	SettingCapture Setting = "capture"
	// SettingForm is the same as --form.
	SettingForm Setting = "form"
	// SettingContainer is the same as --container.
	SettingContainer Setting = "container"
	// SettingPort is the same as --port, with commas between ports.
	SettingPort Setting = "port"
	// SettingBalancer is the same as --balancer.
	SettingBalancer Setting = "balancer"
	// SettingSupervise is the same as --supervise, as "true" or "false".
	SettingSupervise Setting = "supervise"
	// SettingFlags has further flags for the sidecar, written as in a shell.
	SettingFlags Setting = "flags"
	// SettingMinWait is "learn" to have the controller set --min-wait from earlier shutdowns, or "fixed".
	SettingMinWait Setting = "min-wait"
)

// Annotation returns the setting's whole name.
func (s Setting) Annotation() string { return AnnotationPrefix + string(s) }

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

func newInjectCommand() *cobra.Command {
	var request inject.Request
	cmd := &cobra.Command{
		Use:   "inject [-f FILE]... (--image IMAGE | --remove) [-- SHUTDOWNPROXY-FLAGS]",
		Short: "Add shutdownproxy to manifests, or take it out again",
		Long: `Print manifests with shutdownproxy added to each workload: a sidecar that delays each container's
stop signal until the pod's traffic has drained. No port, probe or Service changes, and a plain
preStop sleep is replaced.

The sidecar asks keep-alive clients to move if the node agent, or --capture init, has installed
the capture rules. Otherwise it only watches the ports.

Give the Services as well, so that inject can see how traffic reaches the pods. Comments and
layout stay as they are. Injecting again changes nothing but the image.

A workload that cannot be injected is left as it is, with a note. Annotations on a pod template,
such as shutdownproxy/drain, win over these flags.

Exit code: 0 if done, 1 if --strict, --drain relay or --remove met a workload that they refuse,
2 if the flags or the input cannot be read. Unless it is 0, no manifest is written.`,
		Example: `  shutdownproxy inject -f app.yaml --image $IMAGE | kubectl apply -f -

  # What each workload of a chart would get, and why
  helm template ./chart | shutdownproxy inject --image $IMAGE --dry-run

  # The chart's servers only; a fixed token keeps each rendering the same
  helm template ./chart | shutdownproxy inject --image $IMAGE --behind-service --hook-token $TOKEN

  # A relay in front of ports that stay where they are; an init container needs NET_ADMIN
  shutdownproxy inject -f app.yaml --image $IMAGE --capture init

  # A relay with no privilege: a named port moves to it, or a variable moves the app
  shutdownproxy inject -f app.yaml --image $IMAGE --drain relay
  shutdownproxy inject -f app.yaml --image $IMAGE --drain relay --app-port-env SERVER_PORT

  # Behind an AWS ALB, with a flag for shutdownproxy itself, changing the files
  shutdownproxy inject -f deploy/ --in-place --image $IMAGE --balancer alb -- --unready-delay 10s

  # As a wrapper (always so on Knative), where the container has no command
  shutdownproxy inject -f app.yaml --image $IMAGE --form wrapper --command node --command server.js

  # Back to how it was, from the file or from the cluster
  shutdownproxy inject --remove -f app.yaml
  kubectl get deployment web -o yaml | shutdownproxy inject --remove | kubectl replace -f -`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, request.Flags = args[:dash], args[dash:]
			}
			request.Paths = append(request.Paths, args...)
			request.HookToken = cmp.Or(request.HookToken, strings.TrimSpace(os.Getenv(config.Variable("hook-token"))))
			request.FromHelm = fromHelm()
			err := request.Run(cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr())
			if _, refused := errors.AsType[*inject.Refusal](err); refused {
				fmt.Fprintln(cmd.ErrOrStderr(), err)
				return exitError{1, errors.New("nothing was changed")}
			}
			return err
		},
	}
	flags, options := cmd.Flags(), &request.Options
	flags.SortFlags = false
	flags.StringArrayVarP(&request.Paths, "filename", "f", nil, "a YAML or JSON `file`, a directory, or - for standard input (the default); repeatable")
	flags.StringVar(&options.Image, "image", "", "the shutdownproxy `image`, where the cluster can pull it")
	flags.BoolVar(&request.Remove, "remove", false, "restore what an earlier inject changed")
	flags.BoolVar(&request.InPlace, "in-place", false, "rewrite the files instead of printing them")
	flags.StringSliceVar(&options.Only, "only", nil, "change only this `workload`, as NAME or KIND/NAME; repeatable")
	flags.BoolVar(&options.BehindService, "behind-service", false, "leave out the workloads that no Service selects")
	flags.BoolVar(&request.Strict, "strict", false, "exit 1 if a workload cannot be injected")
	flags.BoolVar(&request.DryRun, "dry-run", false, "print what each workload would get, and no manifests")
	addOutputFlag(cmd, &request.JSON, "the `format` of --dry-run")
	flags.StringVar((*string)(&options.Drain), "drain", "", "the `way` to drain: auto (the default) moves no port, relay moves the app's, and watch never relays")
	flags.StringVar(&options.Capture, "capture", "", "`who` installs the capture rules: init, for an init container with NET_ADMIN, or none (the default)")
	flags.StringVar((*string)(&options.Form), "form", "", "the `form`: native (a native sidecar; the default), sidecar or wrapper")
	flags.StringVar(&options.Container, "container", "", "the `name` of the app's container, for a relay, a wrapper or --supervise")
	flags.StringSliceVar(&options.Ports, "port", nil, "a `port` to drain, by name or number, or none (default: all that Services use or containers declare); repeatable")
	flags.StringVar(&options.AppPortEnv, "app-port-env", "", "keep the port's number for the relay, and move the app with this `variable`")
	flags.StringVar(&options.Balancer, "balancer", "", "the cloud `balancer` to wait for: alb, nlb, gke, azure or none (default: what the manifests show)")
	flags.StringVar(&options.HookToken, "hook-token", "", "the `token` of a sidecar's hooks (default: $SHUTDOWNPROXY_HOOK_TOKEN, else a random one)")
	flags.BoolVar(&options.Supervise, "supervise", false, "kill an app that has failed liveness for as long as its probe allows, without waiting for the kubelet")
	flags.StringArrayVar(&options.Command, "command", nil, "for a wrapper, a `word` of the image's entrypoint; repeat it for each")
	flags.StringVar(&options.Binary, "binary", "", "for a wrapper, the `path` at which the app's own image has shutdownproxy")
	completeWords(cmd, "form", "native", "sidecar", "wrapper")
	completeWords(cmd, "balancer", "alb", "nlb", "gke", "azure", "none")
	completeWords(cmd, "capture", "init", "none")
	completeWords(cmd, "drain", "auto", "relay", "watch")
	return cmd
}

// fromHelm recognises the plugin in plugins/helm.
func fromHelm() bool { return os.Getenv("HELM_PLUGIN_NAME") == "shutdownproxy" }

// helmsStderr is where a post-renderer's notes and errors can be read, since Helm throws away its plugins' own.
func helmsStderr() io.Writer {
	for _, path := range []string{fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), "/dev/tty"} {
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0); err == nil {
			return file
		}
	}
	return os.Stderr
}

package main

import (
	"errors"
	"os"

	"k8s.io/apimachinery/pkg/fields"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/node"
)

// runNodeAgent runs in place of the controller, in the chart's DaemonSet.
func runNodeAgent() error {
	name := os.Getenv("NODE_NAME")
	if name == "" {
		return errors.New("NODE_NAME is not set; install the node agent with the Helm chart, which sets it")
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	client, err := corev1.NewForConfig(config)
	if err != nil {
		return err
	}
	return node.Run(signals.SetupSignalHandler(), cache.NewListWatchFromClient(client.RESTClient(), "pods", "", fields.OneTermEqualSelector("spec.nodeName", name)))
}

// Command controller injects shutdownproxy into new pods, and keeps their reports. With --node-agent it is the node agent instead.
// charts/shutdownproxy installs it.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/admit"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/certificate"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/collect"
	"github.com/shutdownproxy/shutdownproxy/controller/internal/workload"
)

// The API server goes on calling a replica for a moment after its deletion, and a call that fails leaves a pod without it.
const linger = 5 * time.Second

type settings struct {
	name, namespace, image               string
	longestLearnt                        time.Duration
	certManager, expectRules, check      bool
	webhookPort, metricsPort, healthPort int
	defaults                             admit.Defaults
}

func main() {
	var s settings
	flag.StringVar(&s.name, "name", "", "the name of the controller's Service, Secret, Lease and webhook configuration")
	flag.StringVar(&s.namespace, "namespace", "", "the controller's own namespace")
	flag.StringVar(&s.image, "image", "", "the image of shutdownproxy that pods get")
	flag.DurationVar(&s.longestLearnt, "longest-learnt-wait", 2*time.Minute, "the cap on a --min-wait that is learnt")
	flag.BoolVar(&s.certManager, "cert-manager", false, "only read the certificate, which cert-manager keeps")
	flag.BoolVar(&s.expectRules, "expect-rules", false, "warn of pods that lack their capture rules, since the node agent is installed")
	flag.BoolVar(&s.check, "check", false, "only check these flags")
	flag.IntVar(&s.webhookPort, "webhook-port", 9443, "the port that the API server calls")
	flag.IntVar(&s.metricsPort, "metrics-port", 8080, "the port of /metrics")
	flag.IntVar(&s.healthPort, "health-port", 8081, "the port of the probes")
	flag.Var(&s.defaults, "default", "NAME=VALUE, the default for the annotation shutdownproxy/NAME; repeatable")
	nodeAgent := flag.Bool("node-agent", false, "run the node agent, and not the controller")
	flag.Parse()

	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	log.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	klog.SetSlogLogger(slog.Default())

	run := s.runController
	if *nodeAgent {
		run = runNodeAgent
	}
	if err := run(); err != nil {
		slog.Error("stopped", "error", err)
		os.Exit(1)
	}
}

func (s settings) runController() error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	context.AfterFunc(signals.SetupSignalHandler(), func() { time.AfterFunc(linger, stop) })
	if s.name == "" || s.namespace == "" {
		return errors.New("--name and --namespace are needed; install the controller with its Helm chart, which gives them")
	}
	if err := s.defaults.Validate(s.image); err != nil || s.check {
		return err
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	// The API server's own priority and fairness does the limiting.
	config.QPS = -1
	api.AddToScheme(scheme.Scheme)
	keeper := &certificate.Keeper{Name: s.name, Namespace: s.namespace, External: s.certManager}
	m, err := manager.New(config, manager.Options{
		Cache:          cacheOptions(),
		LeaderElection: true, LeaderElectionID: s.name, LeaderElectionNamespace: s.namespace, LeaderElectionReleaseOnCancel: true,
		Metrics: metricsserver.Options{BindAddress: fmt.Sprint(":", s.metricsPort)}, HealthProbeBindAddress: fmt.Sprint(":", s.healthPort),
		WebhookServer: webhook.NewServer(webhook.Options{Port: s.webhookPort, TLSOpts: []func(*tls.Config){
			func(c *tls.Config) { c.GetCertificate = keeper.Get },
		}}),
	})
	if err != nil {
		return err
	}
	keeper.Live, keeper.Writer = m.GetAPIReader(), m.GetClient()
	if err := assemble(ctx, m, s, keeper); err != nil {
		return err
	}
	return m.Start(ctx)
}

func assemble(ctx context.Context, m manager.Manager, s settings, keeper *certificate.Keeper) error {
	for _, kind := range admit.Surroundings() {
		if _, err := m.GetCache().GetInformer(ctx, kind); err != nil {
			return fmt.Errorf("watching %T (is the chart's CRD installed?): %w", kind, err)
		}
	}
	pods, err := m.GetCache().GetInformer(ctx, &corev1.Pod{})
	if err != nil {
		return err
	}
	namespaces, err := m.GetCache().GetInformer(ctx, &corev1.Namespace{})
	if err != nil {
		return err
	}
	finder := workload.NewFinder(m.GetAPIReader())
	collector := collect.New(m.GetClient(), m.GetAPIReader(), finder)
	collector.ExpectRules = s.expectRules
	collecting, err := pods.AddEventHandler(collector)
	if err != nil {
		return err
	}
	decider := &admit.Decider{Cache: m.GetCache(), Finder: finder, Image: s.image, Defaults: s.defaults, LongestLearnt: s.longestLearnt}
	hook := admit.NewWebhook(decider, m.GetClient(), metrics.Registry)
	audit := admit.NewAudit(decider, m.GetAPIReader(), m.GetClient(), metrics.Registry)
	m.GetWebhookServer().Register("/pods", &webhook.Admission{Handler: hook})

	// These two run only on the leader.
	record := manager.RunnableFunc(func(ctx context.Context) error {
		if !toolscache.WaitForCacheSync(ctx.Done(), collecting.HasSynced) {
			return nil
		}
		return collector.Start(ctx)
	})
	findMissed := manager.RunnableFunc(func(ctx context.Context) error {
		if _, err := pods.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(added any) {
			if pod := added.(*corev1.Pod); !collect.Injected(pod) {
				audit.Consider(pod)
			}
		}}); err != nil {
			return err
		}
		if _, err := namespaces.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
			audit.ConsiderLabel(ctx, before.(*corev1.Namespace), after.(*corev1.Namespace))
		}}); err != nil {
			return err
		}
		return audit.Start(ctx)
	})
	return errors.Join(
		m.Add(keeper), m.Add(hook), m.Add(record), m.Add(findMissed),
		metrics.Registry.Register(collect.Metrics(m.GetCache())),
		m.AddHealthzCheck("ping", healthz.Ping),
		// The keeper starts only once the caches are full.
		m.AddReadyzCheck("certificate", func(*http.Request) error {
			_, err := keeper.Get(nil)
			return err
		}),
	)
}

// Package certificate keeps the webhook's certificate, in a Secret that the replicas share.
package certificate

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	lifetime, renewBefore = 365 * 24 * time.Hour, 120 * 24 * time.Hour
	// The API server's clock may be behind ours.
	backdating = time.Hour
	// A poll repairs a bundle that an upgrade has emptied. It is two small reads.
	period, retryPeriod = 15 * time.Second, time.Second
	// bundleKey has the present certificate and the one before, which another replica may still serve.
	bundleKey = "ca.crt"
)

// Keeper polls, since a watch would need the right to list Secrets.
type Keeper struct {
	Live   client.Reader
	Writer client.Writer
	// Name is that of the Secret, the Service and the webhook's configuration.
	Name, Namespace string
	// External means that cert-manager writes the Secret and the bundle.
	External bool

	current atomic.Pointer[tls.Certificate]
}

// Get is a tls.Config's GetCertificate.
func (k *Keeper) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := k.current.Load(); current != nil {
		return current, nil
	}
	return nil, errors.New("the webhook has no certificate yet")
}

// Start keeps the certificate until the context ends.
func (k *Keeper) Start(ctx context.Context) error {
	for {
		wait := period
		if err := k.sync(ctx, time.Now()); err != nil && ctx.Err() == nil {
			slog.Warn("the webhook's certificate is not in order; trying again", "secret", k.Name, "error", err)
			wait = retryPeriod
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
	}
}

// NeedLeaderElection is false. Of replicas that write at once, the API server refuses all but one.
func (k *Keeper) NeedLeaderElection() bool { return false }

func (k *Keeper) sync(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, period)
	defer cancel()
	// This is read first, so that writing a bundle from a Secret that has since been renewed is a conflict.
	var webhooks admissionregistrationv1.MutatingWebhookConfiguration
	if !k.External {
		if err := k.Live.Get(ctx, client.ObjectKey{Name: k.Name}, &webhooks); err != nil {
			return err
		}
	}
	var secret corev1.Secret
	if err := k.Live.Get(ctx, client.ObjectKey{Namespace: k.Namespace, Name: k.Name}, &secret); err != nil {
		return err
	}
	pair, err := load(&secret)
	if !k.External && (err != nil || pair.Leaf.NotAfter.Sub(now) < renewBefore || pair.Leaf.VerifyHostname(k.host()) != nil || len(secret.Data[bundleKey]) == 0) {
		if err := k.renew(ctx, &secret, now); err != nil {
			return err
		}
		pair, err = load(&secret)
	}
	if err != nil {
		return err
	}
	before := webhooks.DeepCopy()
	for i := range webhooks.Webhooks {
		webhooks.Webhooks[i].ClientConfig.CABundle = secret.Data[bundleKey]
	}
	if slices.ContainsFunc(before.Webhooks, func(w admissionregistrationv1.MutatingWebhook) bool {
		return !bytes.Equal(w.ClientConfig.CABundle, secret.Data[bundleKey])
	}) {
		// The API server needs a moment to trust the new certificate, so an old one serves until the next poll.
		if err := k.Writer.Patch(ctx, &webhooks, client.StrategicMergeFrom(before, client.MergeFromWithOptimisticLock{})); err != nil || k.current.Load() != nil {
			return err
		}
	}
	k.current.Store(&pair)
	return nil
}

func (k *Keeper) host() string { return k.Name + "." + k.Namespace + ".svc" }

func load(secret *corev1.Secret) (tls.Certificate, error) {
	return tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
}

// renew makes a certificate that is its own authority, so that there is no other key to keep.
func (k *Keeper) renew(ctx context.Context, secret *corev1.Secret, now time.Time) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: k.Name}, DNSNames: []string{k.host()}, NotBefore: now.Add(-backdating), NotAfter: now.Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	secret.Data = map[string][]byte{
		corev1.TLSCertKey:       public,
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		bundleKey:               slices.Concat(public, secret.Data[corev1.TLSCertKey]),
	}
	return k.Writer.Update(ctx, secret)
}

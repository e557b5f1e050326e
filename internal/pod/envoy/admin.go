package envoy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const (
	// Envoy's main thread answers; one that takes longer than this is too slow to drain by.
	requestTimeout = 2 * time.Second
	// Room for the listeners of a large gateway, and little enough for a sidecar's memory limit.
	maxReply = 8 << 20
)

// admin is a client of Envoy's admin interface.
type admin struct {
	base   string
	client *http.Client
}

func newAdmin(adminURL string) (admin, error) {
	u, err := config.ParseEnvoyURL(adminURL)
	if err != nil {
		return admin{}, err
	}
	return admin{
		base: strings.TrimRight(u.String(), "/"),
		client: &http.Client{
			// Not the default transport: a pod's HTTP_PROXY is not the way to its own Envoy.
			Transport:     &http.Transport{DisableCompression: true},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			Timeout:       requestTimeout,
		},
	}, nil
}

func (a admin) get(ctx context.Context, path string, query url.Values, reply any) error {
	return a.call(ctx, http.MethodGet, path, query, reply)
}

func (a admin) call(ctx context.Context, method, path string, query url.Values, reply any) error {
	err := a.exchange(ctx, method, path, query, reply)
	if err == nil {
		return nil
	}
	// The client's own wording would repeat the URL, with its query.
	if cause, ok := errors.AsType[*url.Error](err); ok {
		err = cause.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer in %v", requestTimeout)
	}
	return fmt.Errorf("%s %s%s failed (%w); check --envoy-admin and Envoy's admin listener", method, a.base, path, err)
}

func (a admin) exchange(ctx context.Context, method, path string, query url.Values, reply any) error {
	request, err := http.NewRequestWithContext(ctx, method, a.base+path, nil)
	if err != nil {
		return err
	}
	request.URL.RawQuery = query.Encode()
	response, err := a.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("status %d", response.StatusCode)
	case len(body) > maxReply:
		return fmt.Errorf("the reply is over %d MiB", maxReply>>20)
	case reply != nil && json.Unmarshal(body, reply) != nil:
		return errors.New("the reply is not Envoy's JSON")
	default:
		return nil
	}
}

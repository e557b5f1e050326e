//go:build linux

package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"sync"
)

const (
	direct, haproxy, nginx = "no proxy", "HAProxy", "nginx"
	reverseProxyCommand    = "reverse-proxy"
)

// endpoints is where a contender listens and what it forwards to.
type endpoints struct {
	listen, admin, backend string
	http2                  bool
	folder                 string
}

type contender struct {
	name string
	// binary is set for a build of shutdownproxy.
	binary string
	// command is nil for no proxy.
	command func(endpoints) ([]string, error)
}

func contenders(binaries []string, peers *regexp.Regexp) (all []contender) {
	for _, binary := range binaries {
		// Samples are kept by name, so two builds of one name go by their paths.
		name := filepath.Base(binary)
		if len(binaries) > 1 {
			name = binary
		}
		all = append(all, contender{name: name, binary: binary, command: func(w endpoints) ([]string, error) {
			return []string{binary, "sidecar", "--hook-token", "none", "--listen", w.listen, "--upstream", w.backend, "--admin", w.admin}, nil
		}})
	}
	all = append(all, contender{name: haproxy, command: haproxyCommand})
	for _, c := range []contender{{name: nginx, command: nginxProxyCommand}, {name: "ReverseProxy", command: func(w endpoints) ([]string, error) {
		self, err := os.Executable()
		return []string{self, reverseProxyCommand, w.listen, w.backend, fmt.Sprint(w.http2)}, err
	}}} {
		if peers.MatchString(c.name) {
			all = append(all, c)
		}
	}
	return append(all, contender{name: direct})
}

// The peers log nothing and keep their connections to the backend, as someone who cared for speed would set them up.

func haproxyCommand(w endpoints) ([]string, error) {
	protocol := ""
	if w.http2 {
		protocol = "proto h2"
	}
	path := filepath.Join(w.folder, "haproxy.cfg")
	return []string{"haproxy", "-db", "-f", path}, os.WriteFile(path, fmt.Appendf(nil, `
global
  nbthread 1
  maxconn 6000
defaults
  mode http
  http-reuse always
  timeout connect 5s
  timeout client 5m
  timeout server 5m
listen relay
  bind %[1]s %[3]s
  server app %[2]s %[3]s
`, w.listen, w.backend, protocol), 0o600)
}

func nginxProxyCommand(w endpoints) ([]string, error) {
	protocol, pass := "", `proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_max_temp_file_size 0;`
	if w.http2 {
		protocol, pass = "http2", "grpc_pass app;"
	}
	return nginxCommand(filepath.Join(w.folder, "proxy"), fmt.Sprintf(`
  upstream app { server %s; keepalive 256; keepalive_requests 100000000; }
  server { listen %s backlog=4096 %s; location / { %s } }`, w.backend, w.listen, protocol, pass))
}

// nginxCommand runs one process, with no master, so that its CPU and memory are those of one PID.
func nginxCommand(prefix, servers string) ([]string, error) {
	return []string{"nginx", "-e", "stderr", "-c", prefix + ".conf"}, os.WriteFile(prefix+".conf", fmt.Appendf(nil, `
daemon off;
master_process off;
pid %[1]s.pid;
events { worker_connections 12000; }
http {
  access_log off;
  sendfile on;
  keepalive_requests 100000000;
  client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
  %[2]s
}
`, prefix, servers), 0o600)
}

type bufferPool struct{ pool sync.Pool }

const copyBuffer = 64 << 10

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[copyBuffer]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBuffer)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[copyBuffer]byte)(buffer)) }

func serveReverseProxy(args []string) {
	listen, backend, http2 := args[0], &url.URL{Scheme: "http", Host: args[1]}, args[2] == "true"
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!http2)
	protocols.SetUnencryptedHTTP2(http2)
	server := http.Server{Addr: listen, Protocols: protocols, Handler: &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(backend) },
		Transport:  &http.Transport{Protocols: protocols, MaxIdleConnsPerHost: 256, DisableCompression: true},
		BufferPool: new(bufferPool),
	}}
	log.Fatal(server.ListenAndServe())
}

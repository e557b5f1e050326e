package rehearse_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

const asGRPCServer = "grpc-server"

// serveGRPC has no shutdown code. It logs each call's user agent.
func serveGRPC(logs string) {
	file, err := os.Create(filepath.Join(logs, fmt.Sprint(os.Getpid(), ".log")))
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		fmt.Fprintln(file, metadata.ValueFromIncomingContext(ctx, "user-agent")[0])
		return handle(ctx, request)
	}))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	log.Fatal(server.Serve(listener))
}

const nginx = `cd "$0"; cat >$$.conf <<END
daemon off; pid $$.pid; events {}
http {
  client_body_temp_path temp; fastcgi_temp_path temp; proxy_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
  log_format agent \$http_user_agent; access_log $$.log agent;
  server { listen 127.0.0.1:$PORT; return 200 hello; }
}
END
exec nginx -e stderr -p . -c $$.conf`

const node = `require("http").createServer((request, response) => setTimeout(() => {
  require("fs").appendFileSync(process.argv[1] + "/" + process.pid + ".log", request.headers["user-agent"] + "\n");
  response.end();
}, 250)).listen(process.env.PORT, "127.0.0.1")`

func TestTheCountsAgreeWithEachServersOwnLogAndTheAdviceWithTheCounts(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	_, found, _ := net.SplitHostPort(testport.Address(t))
	_, given, _ := net.SplitHostPort(testport.Address(t))
	// Each gets a folder for its logs as its last argument.
	for name, args := range map[string][]string{
		"gunicorn":                   {"--", "sh", "-c", `exec gunicorn --bind 127.0.0.1:$PORT --threads 8 --access-logfile "$0/$$.log" --access-logformat '%(a)s' wsgiref.simple_server:demo_app`},
		"nginx, whose port is found": {"--stop-signal", "QUIT", "--", "sh", "-c", strings.ReplaceAll(nginx, "$PORT", found)},
		"nginx, whose port is given": {"--stop-signal", "QUIT", "--port", given, "--", "sh", "-c", strings.ReplaceAll(nginx, "$PORT", given)},
		"Node":                       {"--", "node", "-e", node},
		"gRPC":                       {"--clients", "grpc", "--", os.Args[0], asGRPCServer},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			logs := t.TempDir()
			o := rehearse(t, nil, slices.Concat([]string{"--output", "json"}, args, []string{logs})...)
			require.Zero(t, o.code)
			r := o.result(t)

			answered, cutOff := 0, 0
			for _, run := range r.Runs {
				answered, cutOff = answered+run.Sent-run.Lost, cutOff+run.Failures["cut off"]
				t.Logf("%s lost %d of %d: %v", run.Form, run.Lost, run.Sent, run.Failures)
			}
			files, err := filepath.Glob(filepath.Join(logs, "*.log"))
			require.NoError(t, err)
			logged := 0
			for _, file := range files {
				text, err := os.ReadFile(file)
				require.NoError(t, err)
				logged += strings.Count(string(text), "shutdownproxy-rehearse\n")
			}
			t.Logf("%d answered, %d logged; the advice is %s", answered, logged, r.Best)
			assert.GreaterOrEqual(t, logged, answered)
			assert.LessOrEqual(t, logged, answered+cutOff, "only a request that was cut off can be both logged and lost")

			assert.Positive(t, r.run("bare").Lost)
			assert.Zero(t, r.run("relay").Lost)
			assert.Zero(t, r.run(r.Best).Lost)
			assert.Equal(t, r.run("sleep").Lost+r.run("watch").Lost == 0, r.Best == "sleep")
			if name == "Node" {
				assert.Equal(t, "relay", r.Best, "its kept connections are always busy")
			}
		})
	}
}

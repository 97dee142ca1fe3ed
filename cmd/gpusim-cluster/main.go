// Command gpusim-cluster runs a Prometheus with a simulated cluster's last two days, and goes on adding its present.
//
//	gpusim-cluster PROMETHEUS ADDRESS
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gpuproc/gpuproc/deploy"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
)

const welcome = `The simulated cluster is ready. In another terminal, try:

  export GPUPROC_PROMETHEUS=http://%s
  bin/gpuproc jobs
  bin/gpuproc job %s
  bin/gpuproc jobs --idle-for 1h
  bin/gpuproc usage --by model,day --from -2d --price A100=1,H100=3
  bin/gpuproc gpus --unhealthy
  bin/gpuproc top

Its alerts are at http://%[1]s/alerts, and fire within five minutes.
Job %[2]s has had a straggler for three hours, rank 11. Job %[3]s was queued again, and ran for 6 hours in all.
These are the GPU-hours that it has really handed out, as this command should count them:

  bin/gpuproc usage --by account --from %[4]s --to %[5]s

%[6]s
Ctrl-C ends it and removes its data.
`

func printWelcome(history *clustersim.History, address string, now int64) {
	period := clustersim.Last(36*time.Hour, time.Unix(now, 0).Truncate(time.Minute))
	truth := history.Truth(period, func(h gpu.Holder) string { return cmp.Or(h.Account, "(none)") })
	var rows strings.Builder
	for _, account := range slices.Sorted(maps.Keys(truth)) {
		fmt.Fprintf(&rows, "  %-10s %8.2f\n", account, truth[account].Hours())
	}
	spell := func(at int64) string { return time.Unix(at, 0).Format(time.RFC3339) }
	fmt.Printf(welcome, address, clustersim.DemoJob, clustersim.DemoRequeued, spell(period.From), spell(period.To), rows.String())
}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: gpusim-cluster PROMETHEUS ADDRESS\nRuns the program PROMETHEUS at ADDRESS, with a simulated cluster.")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1], os.Args[2])
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "gpusim-cluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, program, address string) (err error) {
	// Simulated data must not reach a server that is already there.
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address, as in `make demo-cluster DEMO_LISTEN=localhost:9491`", err)
	}
	err = listener.Close()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "gpuproc-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	config := filepath.Join(dir, "prometheus.yml")
	err = errors.Join(os.WriteFile(config, []byte("rule_files: [alerts.yml]"), 0o600),
		os.WriteFile(filepath.Join(dir, "alerts.yml"), deploy.Alerts, 0o600))
	if err != nil {
		return err
	}

	running, end := context.WithCancel(ctx)
	defer end()
	server := exec.CommandContext(running, program, append(clustersim.PrometheusFlags,
		"--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address)...)
	log := &readiness{ready: make(chan struct{})}
	server.Stderr = log
	err = server.Start()
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() {
		ended <- server.Wait()
		end()
	}()

	select {
	case <-log.ready:
		err = feed(running, address)
	case <-running.Done():
	}
	failed := running.Err() != nil && ctx.Err() == nil
	end()
	if status := <-ended; failed {
		return fmt.Errorf("%s has ended (%w):\n%s", program, status, log.text.String())
	}
	return err
}

// readiness keeps Prometheus's log until it says that it is ready.
type readiness struct {
	text  strings.Builder
	ready chan struct{}
	said  bool
}

func (r *readiness) Write(line []byte) (int, error) {
	if !r.said {
		r.text.Write(line)
		r.said = strings.Contains(r.text.String(), "Server is ready")
		if r.said {
			close(r.ready)
		}
	}
	return len(line), nil
}

// feed writes the history as far as the present, again and again.
func feed(ctx context.Context, address string) error {
	history := clustersim.Demo(time.Now())
	fmt.Printf("Loading two days of %d simulated hosts.\n", len(history.Hosts))
	for written := history.From; written < history.To; {
		part := clustersim.Span{From: written, To: time.Now().Unix()}
		_, err := history.Write(ctx, "http://"+address+"/api/v1/write", part)
		if err != nil {
			return err
		}
		if written == history.From {
			printWelcome(history, address, part.To)
		}
		written = max(written, part.To)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(5 * time.Second):
		}
	}
	fmt.Println("The simulated history is over.")
	return nil
}

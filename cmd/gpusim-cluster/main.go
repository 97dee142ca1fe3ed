// Command gpusim-cluster runs a Prometheus with a simulated cluster's last two days, and goes on adding its present.
//
//	gpusim-cluster PROMETHEUS ADDRESS
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gpuproc/gpuproc/internal/testing/clustersim"
)

const welcome = `The simulated cluster is ready. In another terminal, try:

  export GPUPROC_PROMETHEUS=http://%s
  bin/gpuproc jobs
  bin/gpuproc job %s
  bin/gpuproc usage --by account --from -2d --price 2.5
  bin/gpuproc gpus --unhealthy
  bin/gpuproc top

Ctrl-C ends it and removes its data.
`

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

	running, end := context.WithCancel(ctx)
	defer end()
	server := exec.CommandContext(running, program, append(clustersim.PrometheusFlags,
		"--config.file="+os.DevNull, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address)...)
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
			fmt.Printf(welcome, address, clustersim.DemoJob)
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

package inferencereceiver

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/format/promtext"
	"github.com/gpuproc/gpuproc/internal/inference/discover"
	"github.com/gpuproc/gpuproc/internal/inference/engine"
	"github.com/gpuproc/gpuproc/internal/inference/launch"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// The values of inference.state.
const (
	up        = "up"
	loading   = "loading"
	down      = "down"
	noMetrics = "no_metrics"
)

// longestLoad is how long a server may keep its port closed before we say that the port may be the wrong one.
const longestLoad = 10 * time.Minute

// remedy is what to do about a state. It is empty if all is well.
type remedy struct{ collector, cli string }

func anywhere(text string) remedy { return remedy{collector: text} }

// listing returns a remedy that ends with naming the engine's address.
func listing(beginning string) remedy {
	return remedy{collector: beginning + " list its address under endpoints.", cli: beginning + " give its address with --endpoint."}
}

// judge returns the state that a scrape shows, and what to do about it.
func (t *target) judge(r *result) (string, remedy) {
	status, answered := errors.AsType[promtext.StatusError](r.err)
	_, unreached := errors.AsType[net.Error](r.err)
	closed, starts := errors.Is(r.err, discover.ErrNotListening), r.server.Info.Engine != "" && t.answer.at.IsZero()
	switch {
	case r.err == nil:
		return up, remedy{}
	case closed && starts && r.server.ConfigErr != nil:
		return loading, listing("Its port is a guess, since " + r.server.ConfigErr.Error() + ". If it is another,")
	case closed && starts && r.at.Sub(r.server.Started) > longestLoad:
		return loading, listing("It began over 10 minutes ago. If it serves on another port,")
	case status == http.StatusServiceUnavailable, starts && (unreached || closed):
		return loading, remedy{}
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return noMetrics, remedy{
			collector: "List it under endpoints, with its key in client.headers.",
			cli:       "It wants a key, which only a collector can send: see client.headers of the inference receiver.",
		}
	case unreached, closed, status >= 500 && status != http.StatusNotImplemented:
		return down, anywhere("Check that it runs and can be reached from here. It is tried again.")
	case errors.Is(r.err, discover.ErrSleeps):
		return noMetrics, listing("It is left alone. To read it all the same, which keeps its model loaded,")
	case errors.Is(r.err, discover.ErrForbidden):
		return noMetrics, listing("Run as root or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, or")
	case errors.Is(r.err, discover.ErrUnreachable):
		return noMetrics, listing("Let it listen on 0.0.0.0, or if its port is published,")
	case answered, errors.Is(r.err, engine.ErrUnknown), errors.Is(r.err, errNoStatistics):
		return noMetrics, anywhere(launch.MetricsRemedy(cmp.Or(r.server.Info.Engine, t.answer.engine)))
	default:
		return noMetrics, anywhere("Check that this is the address of its metrics endpoint.")
	}
}

// announce logs each change of the state once.
func (t *target) announce(notices *notice.Board, r remedy) {
	if t.state+r.collector == t.announced {
		return
	}
	t.announced = t.state + r.collector
	name := "The engine at " + net.JoinHostPort(t.last.host, strconv.Itoa(t.last.port))
	if pid := t.last.server.PID; pid != 0 {
		name = fmt.Sprintf("The engine with PID %d on port %d", pid, t.last.port)
	}
	n := notice.Notice{Key: "engine.state/" + name, Problem: name + " is " + t.state + ".", Remedy: r.collector, CLIRemedy: r.cli}
	if t.state == noMetrics {
		n.Problem = name + " gives no metrics."
	}
	if r.collector == "" {
		notices.Inform(n)
	} else {
		notices.Report(n, zap.Error(t.last.err))
	}
	notices.Resolve(n.Key) // the next change is news again
}

package gpucheck

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/nvmlsource"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
	"github.com/gpuproc/gpuproc/internal/service/pace"
)

const interval = 200 * time.Millisecond

// callTimes gathers how long each driver call takes.
type callTimes struct {
	mu    sync.Mutex
	times map[string][]time.Duration
}

func (t *callTimes) observe(symbol string, took time.Duration, _ bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.times[symbol] = append(t.times[symbol], took)
}

func (c *check) newSource(calls *callTimes) *nvmlsource.Source {
	calls.times = map[string][]time.Duration{}
	return nvmlsource.New(nvmlsource.Options{GPUs: gpu.Selection{c.GPU}, Interval: interval, Observe: calls.observe}, notice.NewBoard(zap.NewNop()))
}

// findGPU picks the GPU to check, and names it at the top of the report.
func (c *check) findGPU(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	source := c.newSource(&callTimes{})
	defer source.Close(ctx)
	readings := source.Read(ctx, device.Round{Now: time.Now()})
	version, err := source.Status()
	if err != nil {
		return fmt.Errorf("no GPU can be read: %w", err)
	}
	at := slices.IndexFunc(readings, func(r device.Reading) bool { return r.Is(c.GPU) && !r.Partitioned && r.Parent == "" })
	if at < 0 {
		return fmt.Errorf("no GPU outside MIG mode is %q; give --gpu an index or a UUID from `nvidia-smi -L`", c.GPU)
	}
	c.device = readings[at].Device
	fmt.Fprintf(c.out, "%s, driver %s, %s\n", c.device.Model, version, time.Now().UTC().Format(time.DateOnly))
	if strings.HasPrefix(c.device.Model, "Simulated") {
		fmt.Fprintln(c.out, "This GPU is simulated: the run exercises the check, and says nothing about hardware.")
	}
	if n := len(readings[at].Processes); n > 0 {
		fmt.Fprintf(c.out, "%d other processes are on this GPU, and will disturb the figures.\n", n)
	}
	return nil
}

// timeCalls reads the GPU as the receiver does, while the matmul runs.
func (c *check) timeCalls(ctx context.Context, w *worker) error {
	calls := &callTimes{}
	source := c.newSource(calls)
	reading, stop := context.WithCancel(ctx)
	var reader sync.WaitGroup
	reader.Go(func() {
		pace.Every(reading, interval, func(now time.Time) { source.Read(reading, device.Round{Now: now, Full: true}) })
	})
	_, err := w.run("matmul", c.Length)
	stop()
	reader.Wait()
	source.Close(ctx)

	calls.mu.Lock()
	defer calls.mu.Unlock()
	fmt.Fprintln(c.out, "\ndriver call, under the matmul\tcalls\tmedian\tlongest")
	for _, symbol := range slices.Sorted(maps.Keys(calls.times)) {
		times := slices.Sorted(slices.Values(calls.times[symbol]))
		fmt.Fprintf(c.out, "%s\t%d\t%s\t%s\n", symbol, len(times), times[len(times)/2], times[len(times)-1])
	}
	return err
}

package gpucheck

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/nvmlsource"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

func (c *check) newSource(observe func(symbol string, took time.Duration, ok bool)) *nvmlsource.Source {
	options := nvmlsource.Options{GPUs: gpu.Selection{c.GPU}, Interval: interval, Observe: observe}
	return nvmlsource.New(options, notice.NewBoard(zap.NewNop()))
}

// findGPU picks the GPU to check, and names it at the top of the report.
func (c *check) findGPU(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	source := c.newSource(nil)
	defer source.Close(ctx)
	readings := source.Read(ctx, device.Round{Now: time.Now()})
	version, err := source.Status()
	if err != nil {
		return fmt.Errorf("no GPU can be read: %w", err)
	}
	at := slices.IndexFunc(readings, func(r device.Reading) bool { return r.Is(c.GPU) && r.Parent == "" })
	if at < 0 {
		return fmt.Errorf("no physical GPU is %q; give --gpu an index or a UUID from `nvidia-smi -L`", c.GPU)
	}
	c.device = readings[at].Device
	c.text("%s, driver %s, user id %d, %s", c.device.Model, version, os.Geteuid(), time.Now().UTC().Format(time.DateOnly))
	if strings.HasPrefix(c.device.Model, "Simulated") {
		c.text("This GPU is simulated: the run exercises the check, and says nothing about hardware.")
	}
	if n := len(readings[at].Processes); n > 0 {
		c.text("%d other processes are on this GPU, and will disturb the values.", n)
	}
	return nil
}

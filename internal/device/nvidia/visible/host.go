package visible

import (
	"context"
	"os"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device"
	"github.com/gpuproc/gpuproc/internal/device/nvidia/nvmlsource"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/scheduler/slurm"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// ThisHost asks the environment and the driver.
func ThisHost(ctx context.Context) Host {
	return Host{
		LookupEnv: os.LookupEnv,
		Devices: func() (devices []gpu.Device) {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			source := nvmlsource.New(nvmlsource.Options{ProcessesOnly: true}, notice.NewBoard(zap.NewNop()))
			defer source.Close(ctx)
			for _, r := range source.Read(ctx, device.Round{Now: time.Now()}) {
				if r.Values.Get(gpu.StatusFailed).AtLeast(1) {
					r.Model = "" // It is like no other GPU.
				}
				devices = append(devices, r.Device)
			}
			for _, index := range source.Unidentified() { // Only its index can select such a GPU.
				devices = append(devices, gpu.Device{ID: strconv.Itoa(index), Index: index, Minor: -1})
			}
			slices.SortStableFunc(devices, func(a, b gpu.Device) int { return a.Index - b.Index })
			return devices
		},
		Granted: func(index int, devices []gpu.Device) *gpu.Device {
			pointers := make([]*gpu.Device, len(devices))
			for i := range devices {
				pointers[i] = &devices[i]
			}
			d, _ := slurm.ReadLayout("/", os.Getenv("SLURMD_NODENAME")).Device(index, pointers)
			return d
		},
	}
}

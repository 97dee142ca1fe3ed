package gpuprocreceiver

import (
	"github.com/gpuproc/gpuproc/internal/gpu"
	"github.com/gpuproc/gpuproc/internal/notice"
	"github.com/gpuproc/gpuproc/internal/source/nvmlsource"
)

// newSource starts the backend that the configuration names.
func newSource(cfg *Config, notices *notice.Board) gpu.Source {
	return nvmlsource.New(nvmlsource.Options{LibraryPath: cfg.NVML.LibraryPath, GPUs: cfg.GPUs, Interval: cfg.CollectionInterval}, notices)
}

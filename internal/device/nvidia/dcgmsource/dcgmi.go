package dcgmsource

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
)

// command returns a call of dcgmi that cannot outlive ctx or this process.
func (o *Options) command(ctx context.Context, args ...string) *exec.Cmd {
	if o.Host != "" {
		args = append(args, "--host", o.Host)
	}
	cmd := exec.CommandContext(ctx, o.Command, args...)
	// dcgmi ignores the variable but for a warning among its output.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CUDA_VISIBLE_DEVICES=") })
	// The command may be a wrapper script, so its whole group is ended.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}

const callTimeout = 15 * time.Second

// call runs dcgmi to its end. An error quotes dcgmi's own, and comes with whatever it printed.
func (o *Options) call(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := o.command(ctx, args...).CombinedOutput()
	if err != nil {
		_, complaint, _ := strings.Cut(string(out), "Error")
		complaint, _, _ = strings.Cut(complaint, "\n")
		return string(out), fmt.Errorf("%w %.200s", err, text.Clean(strings.TrimLeft(complaint, ": ")))
	}
	return string(out), nil
}

var (
	gpuRows     = regexp.MustCompile(`\| (\d+) +\| Name: (.*?) *\|\s+\| +\| PCI Bus ID: .*\s+\| +\| Device UUID: (\S+)`)
	instanceRow = regexp.MustCompile(`\| GPU (GPU-\S+) \(EntityID|-> I \d+/(\d+) +\| GPU Instance \(EntityID: (\d+)\)`)
)

// Reach reports why dcgmi cannot list the host engine's GPUs, or nil if it can.
func Reach(ctx context.Context, options Options) error {
	_, err := options.discover(ctx)
	return err
}

// discover returns the engine's physical GPUs and instances. Their numbers are the
// host's, also inside a job that NVML shows a renumbered few.
func (o *Options) discover(ctx context.Context) (map[dcgm.Entity]gpu.Device, error) {
	list, err := o.call(ctx, "discovery", "-l")
	// dcgmi goes on to list switches, and exits with 223 if that module is not loaded (kempnerpulse#15).
	rows := gpuRows.FindAllStringSubmatch(list, gpu.MaxDevices)
	if err != nil && len(rows) == 0 {
		return nil, err
	}
	devices, physical := map[dcgm.Entity]gpu.Device{}, map[string]gpu.Device{}
	for _, m := range rows {
		d := gpu.Device{Minor: -1}
		d.Index, _ = strconv.Atoi(m[1])
		d.Model, _ = text.Label(m[2])
		d.ID, _ = text.Label(m[3])
		devices[dcgm.Entity{ID: d.Index}], physical[d.ID] = d, d
	}
	hierarchy, _ := o.call(ctx, "discovery", "-c") // an engine without MIG may refuse
	var parent gpu.Device
	for _, m := range instanceRow.FindAllStringSubmatch(hierarchy, gpu.MaxDevices) {
		if m[1] != "" {
			parent = physical[m[1]]
		} else if parent.ID != "" {
			instance, _ := strconv.Atoi(m[2])
			entity, _ := strconv.Atoi(m[3])
			d := parent
			d.ID, d.Parent = gpu.InstanceID(parent.ID, instance), parent.ID
			devices[dcgm.Entity{Instance: true, ID: entity}] = d
		}
	}
	return devices, nil
}

package sim

import (
	"bufio"
	_ "embed" // for the Python module
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
)

// cudaLoads is what the simulated libcuda.so.1 makes GPU 0 do, by operation or kernel name.
// The copies move 8192 MiB/s, and the link carries their headers and acknowledgements too.
var cudaLoads = map[string]Load{
	"copy-in":  {Utilization: 100, Copying: 100, DRAM: 1, PCIeRx: 9000, PCIeTx: 400},
	"copy-out": {Utilization: 100, Copying: 100, DRAM: 1, PCIeRx: 400, PCIeTx: 9000},
	"matmul":   {Utilization: 100, SM: 99, Tensor: 70},
	"stream":   {Utilization: 100, SM: 95, DRAM: 75},
}

//go:embed simgpu.py
var pythonModule []byte

func (h *Host) pythonPath() string { return filepath.Join(h.Dir, "site-packages") }

func (h *Host) installPythonModule() error {
	levels := map[string]any{}
	for name, load := range States {
		levels[name] = load.levels()
	}
	states, err := json.Marshal(levels)
	return errors.Join(err, os.Mkdir(h.pythonPath(), 0o755),
		os.WriteFile(filepath.Join(h.pythonPath(), "simgpu.py"), pythonModule, 0o644),
		os.WriteFile(filepath.Join(h.pythonPath(), "simgpu.json"), states, 0o644))
}

// ServeCUDA gives the host a libcuda.so.1 and an nvidia-smi that know just enough for the hardware check
// to run, and the Python module simgpu. It serves until stop is called.
func (h *Host) ServeCUDA() (stop func() error, err error) {
	library, err := compile("cuda.c", "libcuda.so.1", nil)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		os.Symlink(library, filepath.Join(h.Dir, "tools", "libcuda.so.1")),
		h.Install("nvidia-smi", `cat "$dir/smi"`),
		h.Update(h.writeSMI),
		h.installPythonModule(),
	)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(h.Dir, "cuda")})
	if err != nil {
		return nil, err
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
			serving.Go(func() { h.serveContext(conn) })
		}
	})
	return func() error {
		defer serving.Wait()
		return listener.Close()
	}, nil
}

// serveContext tracks one process. An update fails only on a world that was invalid before.
func (h *Host) serveContext(conn *net.UnixConn) {
	defer conn.Close()
	pid, _ := peerPID(conn)
	var gpu int
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		var doing string
		p := Process{PID: pid}
		_, _ = fmt.Sscan(lines.Text(), &doing, &p.Memory, &gpu)
		p.Load = cudaLoads[doing]
		_ = h.Update(func(w *World) { w.GPUs[gpu].Place(p); h.writeSMI(w) })
	}
	_ = h.Update(func(w *World) { w.GPUs[gpu].Remove(pid); h.writeSMI(w) })
}

// writeSMI answers --query-gpu=memory.used,utilization.gpu,power.draw,temperature.gpu.
func (h *Host) writeSMI(w *World) {
	g, path := w.GPUs[0], filepath.Join(h.Dir, "smi")
	row := fmt.Sprintf("%d, %.0f, %.2f, %d\n", g.MemoryUsed()/MiB, g.Load().Utilization, g.Power(), g.Temperature())
	if os.WriteFile(path+".new", []byte(row), 0o644) == nil {
		_ = os.Rename(path+".new", path)
	}
}

package sim

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// StateVariable is the environment variable that tells the library its host.
const StateVariable = "GPUSIM_STATE"

// Host is a running simulation.
type Host struct {
	// Dir holds the simulation's files.
	Dir string
	// Library is the path of the simulated libnvidia-ml.so.1.
	Library string

	mu    sync.Mutex
	world *World
	state *state
	dcgm  bool

	// spawning lets one job connect at a time, so that each connection has a known sender.
	spawning sync.Mutex
	control  *net.UnixListener
	jobs     []*Job
}

// Start publishes a world. Its library lacks the symbols in missing.
func Start(world *World, missing ...string) (h *Host, err error) {
	h = &Host{world: world}
	h.Library, err = Library(missing...)
	if err != nil {
		return nil, err
	}
	// Linux counts no disk IO on a tmpfs, which /tmp often is.
	h.Dir, err = os.MkdirTemp("/var/tmp", "gpusim")
	if err != nil {
		return nil, err
	}
	err = h.prepare()
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(h.Dir))
	}
	return h, nil
}

func (h *Host) prepare() (err error) {
	for _, dir := range []string{"", "bin", "dev", "scratch", "tools", "slurm"} {
		path := filepath.Join(h.Dir, dir)
		// Tests run jobs and collectors as other users.
		err := errors.Join(os.MkdirAll(path, 0o755), os.Chmod(path, 0o755))
		if err != nil {
			return err
		}
	}
	// An empty slurm.conf tells this machine's own SLURM commands at once that there is no cluster. For a missing one they wait.
	err = errors.Join(os.WriteFile(filepath.Join(h.Dir, "dev", "nvidiactl"), nil, 0o644),
		os.WriteFile(filepath.Join(h.Dir, "slurm", "slurm.conf"), nil, 0o644))
	if err != nil {
		return err
	}
	h.state, err = createState(h.StateFile())
	if err != nil {
		return err
	}
	address := &net.UnixAddr{Net: "unixpacket", Name: filepath.Join(h.Dir, "control")}
	h.control, err = net.ListenUnix(address.Net, address)
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(address.Name, 0o666), h.state.publish(h.world), h.installSlurm())
}

// StateFile is the value of StateVariable for this host.
func (h *Host) StateFile() string { return filepath.Join(h.Dir, "state") }

// Env returns the environment in which a program finds this host's driver and tools.
func (h *Host) Env() []string {
	return []string{
		StateVariable + "=" + h.StateFile(),
		"GPUSIM_DIR=" + h.Dir,
		"LD_LIBRARY_PATH=" + filepath.Dir(h.Library) + ":" + filepath.Join(h.Dir, "tools"),
		"PYTHONPATH=" + strings.TrimSuffix(h.pythonPath()+":"+os.Getenv("PYTHONPATH"), ":"),
		"SLURM_CONF=" + filepath.Join(h.Dir, "slurm", "slurm.conf"),
		"PATH=" + filepath.Join(h.Dir, "tools") + string(os.PathListSeparator) + os.Getenv("PATH"),
	}
}

// Update changes the world and shows the change to the library at once.
func (h *Host) Update(change func(*World)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	change(h.world)
	if h.dcgm {
		return errors.Join(h.writeDCGM(), h.state.publish(h.world))
	}
	return h.state.publish(h.world)
}

// Calls returns how often each driver call has been made.
func (h *Host) Calls() map[string]uint64 { return h.state.calls() }

// Joules returns the energy that a physical GPU has used.
func (h *Host) Joules(gpu int) float64 { return h.state.joules(gpu) }

// Close ends the jobs and removes the simulation's files.
func (h *Host) Close() error {
	h.spawning.Lock()
	jobs := slices.Clone(h.jobs)
	h.spawning.Unlock()
	for _, job := range slices.Backward(jobs) {
		job.Exit()
	}
	// Calls that hang return once the driver is gone.
	err := h.Update(func(w *World) { w.Init = DriverNotLoaded })
	return errors.Join(err, h.control.Close(), h.state.close(), os.RemoveAll(h.Dir))
}

// Place puts a process on the GPU, or updates it there.
func (g *GPU) Place(p Process) {
	if i := slices.IndexFunc(g.Processes, func(q Process) bool { return q.PID == p.PID }); i >= 0 {
		g.Processes[i] = p
	} else {
		g.Processes = append(g.Processes, p)
	}
}

// Remove takes a process off the GPU and its instances.
func (g *GPU) Remove(pid int) {
	g.Processes = slices.DeleteFunc(g.Processes, func(p Process) bool { return p.PID == pid })
	for _, instance := range g.Instances {
		instance.Remove(pid)
	}
}

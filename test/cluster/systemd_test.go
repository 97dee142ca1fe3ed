//go:build dist

package cluster

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/sim"
	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// startSystemd boots systemd with the host's simulated driver and our packages in /packages.
// It returns the start of a command line that runs a program there.
func startSystemd(t *testing.T, host *testkit.Host) (enter string) {
	t.Helper()
	const root = "/var/lib/system"
	run(t, `sh test/cluster/testdata/systemd-root.sh "$1"; cp "$2" "$1/usr/lib/libnvidia-ml.so.1"`, root, host.Library)
	// The unit may write to /dev, as the real driver needs.
	state := "/dev/gpusim/" + filepath.Base(host.StateFile())
	testkit.WriteFiles(t, root, map[string]string{
		"etc/systemd/system.conf": "[Manager]\nDefaultEnvironment=" + sim.StateVariable + "=" + state + "\n",
	})
	cmd := exec.Command("systemd-nspawn", "--register=no", "--keep-unit", "--console=pipe", "--link-journal=no", "--resolv-conf=off",
		"--timezone=off", "--directory="+root, "--bind="+host.StateFile()+":"+state, "--bind-ro="+testkit.Path("dist")+":/packages", "--boot")
	cmd.Env = append(cmd.Environ(), "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=0")
	nspawn := testkit.Start(t, cmd)
	t.Cleanup(func() { _ = nspawn.Cmd.Process.Kill() })
	systemd := awaitOutput(t, `grep -lsx systemd /proc/[0-9]*/comm | cut -d/ -f3`)
	enter = "nsenter --all --target " + systemd + " "
	awaitOutput(t, enter+"systemctl is-active multi-user.target")
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := try(enter + "journalctl --lines=40")
			t.Log(out)
		}
	})
	return enter
}

func TestTheDebUnderSystemd(t *testing.T) {
	if !isolate(t) {
		return
	}
	host := testkit.NewHost(t, "h100")
	enter := startSystemd(t, host)
	property := func(unit, name string) string { return run(t, enter+`systemctl show --value -p "$2" "$1"`, unit, name) }
	configure := func(settings string) {
		run(t, enter+`sh -c 'printf "GPUPROC_INTERVAL=500ms\n$0\n" > /etc/gpuproc/gpuproc.env' "$1"`, settings)
	}
	scrape := func() string { return testkit.Get("http://localhost:9464/metrics") }
	step := func(name string, test func(t *testing.T)) { require.True(t, t.Run(name, test)) }

	run(t, enter+"sh -c 'dpkg --force-depends --install /packages/gpuproc_*.deb; systemctl daemon-reload'")
	assert.Equal(t, "inactive", property("gpuproc", "ActiveState"), "installing starts nothing")
	run(t, enter+"sh -c 'touch /dev/nvidiactl; systemd-run --unit=job --service-type=exec --uid=nobody "+
		"--property=StandardInput=file:/dev/nvidiactl sleep 1000'") // as every CUDA process has it open
	job, err := strconv.Atoi(property("job", "MainPID"))
	require.NoError(t, err)
	host.Change(func(w *sim.World) {
		w.GPUs[0].Place(sim.Process{PID: job, Memory: 4096, Load: sim.Load{Utilization: 98, SM: 72, Tensor: 55, DRAM: 40}})
	})

	secrets := []string{
		"/etc/shadow", "/etc/ssl/private/key", "/var/lib/other/key", "/scratch/key", "/run/secrets/key", "/var/run/secrets/key",
	}
	run(t, enter+"ln -sfn /run /var/run")
	for _, path := range secrets {
		run(t, enter+`install -D -m 600 /etc/hosts "$1"`, path)
	}

	step("a dynamic user reads another user's IO", func(t *testing.T) {
		configure("")
		run(t, enter+"systemctl enable --now gpuproc")
		awaitSeries(t, scrape, []string{"0.6225"}, "gpu_real_utilization_ratio")
		awaitSeries(t, scrape, []string{positive}, "process_io_bytes_total", `process_owner="nobody"`, `disk_io_direction="read"`)
		status := run(t, enter+`cat "/proc/$1/status"`, property("gpuproc", "MainPID"))
		assert.Regexp(t, `(?s)Uid:\s+6\d{4}\b.*CapEff:\s+0*80004\b.*Seccomp:\s+2`, status)
	})
	step("it sees only what it reads", func(t *testing.T) {
		inside := enter + `nsenter --mount --root --target "$1" `
		pid := property("gpuproc", "MainPID")
		run(t, inside+"cat /etc/passwd /var/run/gpuproc/faults.json", pid)
		for _, path := range secrets {
			run(t, enter+`cat "$1"`, path)
			_, err := try(inside+`cat "$2"`, pid, path)
			assert.Error(t, err, path)
		}
	})
	step("it names a user who is newer than it", func(t *testing.T) {
		run(t, enter+`sh -c 'sed -i "1i ada:x:4321:4321::/:/bin/sh" /etc/passwd; systemd-run --unit=late --service-type=exec --uid=ada `+
			`--property=StandardInput=file:/dev/nvidiactl sleep 1000'`)
		late, err := strconv.Atoi(property("late", "MainPID"))
		require.NoError(t, err)
		host.Change(func(w *sim.World) { w.GPUs[0].Place(sim.Process{PID: late, Memory: 4096}) })
		awaitSeries(t, scrape, []string{positive}, "process_gpu_memory_usage_bytes", `process_owner="ada"`)
	})
	step("it comes back after a kill, with the GPU's fault", func(t *testing.T) {
		host.Change(func(w *sim.World) { w.GPUs[0].Xids = []uint32{48} })
		awaitSeries(t, scrape, []string{"1"}, "gpu_health", `gpu_health_reason="xid"`)
		run(t, enter+"systemctl kill --signal=KILL gpuproc")
		awaitOutput(t, enter+"systemctl show -p NRestarts gpuproc | grep =1")
		awaitSeries(t, scrape, []string{"0.6225"}, "gpu_real_utilization_ratio")
		awaitSeries(t, scrape, []string{"1"}, "gpu_health", `gpu_health_reason="xid"`)
		assert.Contains(t, run(t, enter+"setpriv --reuid=nobody cat /run/gpuproc/faults.json"), "xid_at")
	})
	step("stopping it releases the driver", func(t *testing.T) {
		const holders = "grep -ls libnvidia-ml /proc/[0-9]*/maps || true"
		assert.NotEmpty(t, run(t, holders))
		run(t, enter+"systemctl stop gpuproc")
		assert.Empty(t, run(t, holders))
		assert.Equal(t, "success", property("gpuproc", "Result"))
	})
	step("it queues in its state directory, with a token that only root may read", func(t *testing.T) {
		sink, address := testkit.NewSink(t), testkit.Address(t)
		run(t, enter+"sh -c 'umask 077; echo secret > /etc/gpuproc/token'")
		configure(`GPUPROC_CONFIG=/usr/share/gpuproc/configs/otlp.yaml\nOTEL_EXPORTER_OTLP_ENDPOINT=http://` + address +
			`\nGPUPROC_ARGS=--config /usr/share/gpuproc/configs/otlp-bearer-auth.yaml`)
		sink.ListenAt("http", address)
		run(t, enter+"systemctl start gpuproc")
		sink.With("gpu.real_utilization")
		run(t, enter+"test -s /var/lib/gpuproc/queue/exporter_otlp_http__metrics")
	})
	step("a wrong path ends as failed", func(t *testing.T) {
		configure("GPUPROC_CONFIG=/nowhere.yaml")
		_, err := try(enter + "systemctl restart gpuproc")
		assert.Error(t, err)
		awaitOutput(t, enter+"systemctl is-failed gpuproc")
		assert.Contains(t, run(t, enter+"journalctl"), "/nowhere.yaml: no such file")
	})
}

package identity

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

const pod = "0a1b2c3d-1111-2222-3333-444455556666"

var (
	hex      = strings.Repeat("5e", 32)
	podSlice = "pod" + strings.ReplaceAll(pod, "-", "_") + ".slice"
	inPod    = Cgroup{Container: hex, PodUID: pod}
)

var cgroups = map[string]Cgroup{
	"/slurm/uid_1500/job_4242/step_0/task_0":                           {Job: "4242", Step: "0", JobUID: "1500"},
	"/slurm_node01/uid_1500/job_4242/step_extern":                      {Job: "4242", Step: "extern", JobUID: "1500"},
	"/system.slice/slurmstepd.scope/job_4242/step_batch/user/task_0":   {Job: "4242", Step: "batch"},
	"/system.slice/node01_slurmstepd.scope/job_4242/step_1":            {Job: "4242", Step: "1"},
	"/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0": {Job: "sEKNKTV3WPV500", Step: "0"},
	"/system.slice/slurmstepd.scope/job_7/step_0/user/docker/" + hex:   {Job: "7", Step: "0", Container: hex},
	"/system.slice/slurmstepd.scope/job_7/step_0/user/job_8/step_9":    {Job: "7", Step: "0"},
	"/system.slice/slurmstepd.scope/system":                            {},

	"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-" + podSlice + "/cri-containerd-" + hex + ".scope": inPod,
	"/kubepods.slice/kubepods-" + podSlice + "/crio-" + hex + ".scope":                                              inPod,
	"/kubepods/besteffort/pod" + pod + "/" + hex:                                                                    inPod,
	"/../../kubepods-besteffort-" + podSlice + "/cri-containerd-" + hex + ".scope":                                  inPod,

	"/docker/" + hex:                                       {Container: hex},
	"/system.slice/docker-" + hex + ".scope":               {Container: hex},
	"/machine.slice/libpod-" + hex + ".scope/container":    {Container: hex},
	"/user.slice/user-1500.slice/session-3.scope":          {},
	"/user.slice/user@1500.service/slurmstepd.scope/job_1": {}, // anyone can make this one
}

func TestParseCgroup(t *testing.T) {
	for path, want := range cgroups {
		assert.Equal(t, want, ParseCgroup(path), path)
	}
}

func FuzzParseCgroup(f *testing.F) {
	for path := range cgroups {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		c := ParseCgroup(path)
		assert.Regexp(t, `^(\w{1,14})?,\w{0,20},([0-9a-f]{64})?,[0-9a-f-]{0,36}$`,
			strings.Join([]string{c.Job, c.Step, c.Container, c.PodUID}, ","))
		assert.True(t, c.Step == "" || c.Job != "")
	})
}

// Each command line maps to its program, engine and model.
var commands = map[string][3]string{
	"/usr/bin/python3.12 -u -W ignore /home/a/train.py --key SECRET":   {"train.py"},
	"python -um torch.distributed.run --nproc 8 train.py":              {"torch.distributed.run"},
	"python -X --key SECRET":                                           {"python"},
	"python -W --key SECRET":                                           {"python"},
	"python -c SECRET":                                                 {"python"},
	"bash -e run.sh SECRET":                                            {"bash"},
	"bash -x run.sh SECRET":                                            {"run.sh"},
	"node --token SECRET.js":                                           {"node"},
	"-bash":                                                            {"bash"},
	"python /bin/vllm serve org/m --api-key SECRET":                    {"vllm", VLLM, "org/m"},
	"vllm serve --api-key a SECRET":                                    {"vllm", VLLM},
	"vllm serve /w/m --served_model_name=chat --omni":                  {"vllm", VLLMOmni, "chat"},
	"vllm serve org/m?token=SECRET":                                    {"vllm", VLLM, "org/m"},
	"vllm serve bob:SEC/RET@host/m":                                    {"vllm", VLLM, "host/m"},
	"vllm serve SECRET@host/m@v2":                                      {"vllm", VLLM, "host/m@v2"},
	"redis://:SECRET@db/0?password=SECRET":                             {"redis://***@db/0"},
	"ray::WorkerDict.actor_rollout_generate_sequences":                 {"ray::WorkerDict"},
	"vllm bench serve --model m":                                       {"vllm"},
	"python -m sglang.launch_server --model-path org/m":                {"sglang.launch_server", SGLang, "org/m"},
	"text-generation-launcher --model-id org/m --hf-token=SECRET":      {"text-generation-launcher", TGI, "org/m"},
	"trtllm-serve org/m":                                               {"trtllm-serve", TensorRTLLM, "org/m"},
	"llama-server --model-url https://u:SECRET@h.example/m?sig=SECRET": {"llama-server", LlamaCpp, "https://h.example/m"},
	"python -m dynamo.vllm --model org/m":                              {"dynamo.vllm", Dynamo, "org/m"},
}

func TestParseCommand(t *testing.T) {
	for line, want := range commands {
		// As the kernel gives it, and as one string after setproctitle.
		for _, argv := range [][]string{strings.Fields(line), {line}} {
			c := ParseCommand(argv, "python3")
			got := [3]string{c.Program, c.Server()}
			if got[1] != "" {
				got[2] = c.Model()
			}
			assert.Equal(t, want, got, line)
			assert.Equal(t, want[1] != "", regexp.MustCompile(ServerPattern).MatchString(line), line)
		}
	}
}

func TestEachWayOfStartingAWorkerIsKnown(t *testing.T) {
	for code, isHelper := range map[string]bool{
		"from multiprocessing.spawn import spawn_main; spawn_main(tracker_fd=5)": true,
		"from multiprocessing.forkserver import main; main(3, 4, [])":            true,
		"import sys; from multiprocessing.forkserver import main; main(3, 4)":    true,
		"import sys; train()": false,
	} {
		assert.Equal(t, isHelper, ParseCommand([]string{"python3", "-c", code}, "python3").Helper, code)
	}
}

func TestTheKernelsNameHoldsNoPartOfASecret(t *testing.T) {
	for comm, want := range map[string]string{
		"redis://:SECRET": "redis", "bob:SECRETSECRE": "bob", "a:SECRET@db": "***@db", "m?token=SECRETS": "m", "w --key SECRET": "w",
		"ray::Actor.step": "ray::Actor", "VLLM::EngineCor": "VLLM::EngineCor",
		"kworker/3:1": "kworker/3:1", "pt_main_thread": "pt_main_thread",
	} {
		assert.Equal(t, want, Name(comm), comm)
	}
}

func FuzzParseCommand(f *testing.F) {
	for line := range commands {
		f.Add(strings.ReplaceAll(line, " ", "\x00"))
	}
	f.Fuzz(func(t *testing.T, line string) {
		const token = "t0k3n"
		if strings.Contains(line, token) {
			return
		}
		c := ParseCommand(append(strings.Split(line, "\x00"), "--api-key", token), "x")
		label, _ := text.Label(c.Program + c.Model())
		assert.NotContains(t, label, token)
		assert.True(t, utf8.ValidString(label) && len(label) <= text.MaxLabel)
	})
}

func TestNoPartOfARayCallIsLeftOver(t *testing.T) {
	for _, title := range []string{"ray::Actor.run(SECRET arg)", "ray::Actor(SECRET arg)", "ray::Actor.run(/data/SECRET)", "ray::Actor()"} {
		assert.Equal(t, Command{Program: "ray::Actor"}, ParseCommand([]string{title}, "python3"), title)
	}
}

package stacks

import (
	"regexp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

// Part is what the GPU waits for. All but Compile, which belongs to Host there, are parts of a job's budget.
type Part string

// The parts.
const (
	Host          Part = "host"
	DataLoading   Part = "data_loading"
	Checkpoint    Part = "checkpoint"
	Communication Part = "communication"
	Transfer      Part = "transfer"
	Compile       Part = "compile"
)

// Activity is what a stack has to do with the GPU's queue of kernels.
type Activity uint8

// The activities.
const (
	// Works is host code, beside which the GPU may or may not have kernels left.
	Works Activity = iota
	// Launches queues kernels.
	Launches
	// Syncs waits until the queue is empty, so the GPU is busy.
	Syncs
	// Blocks may wait for the queue too, and then does work of its own, as a copy does.
	Blocks
)

// A place is a frame as "file:function". These patterns are all that is known of frameworks.
var (
	library = regexp.MustCompile(`/(site|dist)-packages/|/lib(64)?/python3[.\d]*t?/|^<(frozen|string|eval_with_key)|/bin/[^/.]+:` +
		`|/torchinductor_|/src/(transformers|lightning|accelerate)/|/torch/(_\w+|nn|utils|autograd|optim|cuda|distributed|amp)[/.]`)
	// framework is the libraries that a job is never itself, even if it is installed among them.
	framework = regexp.MustCompile(`/lib(64)?/python3[.\d]*t?/([^/]+|(multiprocessing|concurrent|asyncio|importlib|logging)/.*):|^<|/bin/` +
		`|/(torch\w*|lightning\w*|pytorch_lightning|transformers|accelerate|deepspeed|jax|flax|numpy|PIL)/`)

	parts = []struct {
		Part
		*regexp.Regexp
	}{
		{DataLoading, regexp.MustCompile(`/torch/utils/data/|/loops/fetchers\.py|/accelerate/data_loader\.py|/nvidia/dali/|/ray/data/` +
			`|-packages/(datasets|webdataset|torchdata|grain|litdata|streaming)/|/tensorflow/python/data/` +
			`|:(get_batch(_samples)?|next_batch|load_batch)$`)},
		{Checkpoint, regexp.MustCompile(`/torch/serialization\.py:_?(legacy_)?save$|/torch/distributed/checkpoint/.*save|/safetensors/.*:save` +
			`|/orbax/checkpoint/|:_?save_(checkpoint|ckpt|model|state|pretrained)$`)},
		{Compile, regexp.MustCompile(`/torch/_dynamo/convert_frame\.py|/torch/_inductor/(compile_fx|async_compile)\.py|/triton/compiler/` +
			`|/jax/_src/(compiler\.py|interpreters/(partial_eval|mlir)\.py|.*:(_?compile|from_hlo)$)`)},
		{Communication, regexp.MustCompile(`/torch/distributed/distributed_c10d\.py|/multihost_utils\.py|/horovod/.*mpi_ops`)},
	}

	launcher = regexp.MustCompile(`/torch/(nn|autograd|optim|amp|cuda|compiler|_\w+|distributed|fx)/|/torch/utils/(_|checkpoint)` +
		`|/torch/(_tensor|_ops|functional)\.py|/torchinductor_|^<eval_with_key|/torchvision/(models|ops)/` +
		`|/transformers/(models|generation|integrations/\w*attention|activations|loss|cache_utils)` +
		`|-packages/(jax|flax|optax|timm|triton|apex|flash_attn|deepspeed|diffusers|peft|cupy)/`)
	distributed = regexp.MustCompile(`/torch/(distributed/|nn/parallel/distributed)|/deepspeed/|/horovod/`)
	trainer     = regexp.MustCompile(`-packages/(lightning|pytorch_lightning|transformers|accelerate|torchmetrics)/`)
	evaluation  = regexp.MustCompile(`/loops/(evaluation|prediction)_loop\.py|/transformers/trainer\.py:(evaluation|prediction)_loop$`)
	sync        = regexp.MustCompile(`:(synchronize|block_until_ready)$` +
		`|/torch/_tensor(_str\.py|\.py:__(format|repr)__)|/jax/_src/array\.py:_value`)

	// These are for a line's text, since a call into C leaves no frame.
	syncCall  = regexp.MustCompile(`\.item\(\)|\bsynchronize\(|\bblock_until_ready\(`)
	copyCall  = regexp.MustCompile(`\.(to|cuda|cpu|copy_)\(|\bdevice_(put|get)\(|\b(as_)?tensor\(.*device=`)
	hostCall  = regexp.MustCompile(`\b(np|numpy|scipy|cv2|hashlib|zlib|pickle|json|os)\.|\.(read|write|flush|sleep)\(`)
	readsBack = regexp.MustCompile(`\.(tolist|numpy|nonzero)\(|\b(float|int|bool|print|isnan|isinf|isfinite)\(|^(if|elif|while|assert)\b`)

	waitsForInput = regexp.MustCompile(`/dataloader\.py:_(try_)?get_data$|/(queue|multiprocessing/queues)\.py:get$` +
		`|/multiprocessing/pool\.py:next$`)
	waitsForHelper = regexp.MustCompile(`/(queue|multiprocessing/queues)\.py:(put|join)$|/concurrent/futures/_base\.py` +
		`|/(threading|multiprocessing/process)\.py:join$|/multiprocessing/(pool\.py:get|connection\.py:recv)$`)
	rests   = regexp.MustCompile(`/(threading|queue|selectors|multiprocessing/(connection|queues|synchronize))\.py:`)
	fetches = regexp.MustCompile(`/torch/utils/data/_utils/fetch\.py`)
	// bootstrap begins a thread or a process. A forked one still has its parent's frames before it.
	bootstrap = regexp.MustCompile(`/(threading|multiprocessing/process)\.py:_bootstrap$`)
	// opaque code has stacks without end, none of which a user can act on.
	opaque = regexp.MustCompile(`^<frozen importlib|/torch/_dynamo/convert_frame\.py|/jax/_src/interpreters/(partial_eval|mlir)\.py`)
)

// traits are what the patterns say of a frame.
type traits struct {
	own, framework, launcher, trainer, sync      bool
	syncCall, copyCall, hostCall, readsBack      bool
	waitsForInput, waitsForHelper, rests         bool
	fetches, bootstrap, opaque, worker, restarts bool
	distributed, evaluates                       bool
	part                                         Part
}

// place is a frame with its traits.
type place struct {
	stack.Frame
	traits
}

func placeOf(f stack.Frame) *place {
	name := f.File + ":" + f.Function
	p := &place{Frame: f, traits: traits{
		own: !library.MatchString(name), framework: framework.MatchString(name), launcher: launcher.MatchString(name),
		trainer: trainer.MatchString(name), sync: sync.MatchString(name),
		syncCall: syncCall.MatchString(f.Source), copyCall: copyCall.MatchString(f.Source), readsBack: readsBack.MatchString(f.Source),
		hostCall:      hostCall.MatchString(f.Source),
		waitsForInput: waitsForInput.MatchString(name), waitsForHelper: waitsForHelper.MatchString(name), rests: rests.MatchString(name),
		fetches: fetches.MatchString(name), bootstrap: bootstrap.MatchString(name), opaque: opaque.MatchString(name),
		worker: f.Function == "_worker_loop", distributed: distributed.MatchString(name), evaluates: evaluation.MatchString(name),
		restarts: strings.HasSuffix(f.File, "/torch/utils/data/dataloader.py") &&
			slices.Contains([]string{"_get_iterator", "_shutdown_workers"}, f.Function),
	}}
	for _, rule := range parts {
		if p.part == "" && rule.MatchString(name) {
			p.part = rule.Part
		}
	}
	return p
}

// path is a stack, the outermost frame first.
type path []*place

func (p path) has(trait func(*place) bool) bool { return slices.ContainsFunc(p, trait) }

func (p path) lastIndex(trait func(*place) bool) int {
	for i, frame := range slices.Backward(p) {
		if trait(frame) {
			return i
		}
	}
	return -1
}

func isOwn(p *place) bool { return p.own }

// inLibrary returns the frames inside the user's innermost one.
func (p path) inLibrary() path { return p[p.lastIndex(isOwn)+1:] }

// line returns the user's innermost frame. A job that is installed as a package has none, and gets the innermost outside the frameworks.
func (p path) line() (frame *place, isUsers bool) {
	at := p.lastIndex(isOwn)
	if at < 0 {
		at = p.lastIndex(func(f *place) bool { return !f.framework })
	}
	if at < 0 {
		return p[len(p)-1], false
	}
	return p[at], true
}

// part is that of the outermost frame that has one, so that a dataset which calls torch.save still loads data.
func (p path) part() Part {
	if at := slices.IndexFunc(p, func(f *place) bool { return f.part != "" }); at >= 0 {
		return p[at].part
	}
	return Host
}

// loop names the loop of a trainer's framework that some frames are in, or is "".
func (p path) loop() string {
	switch {
	case p.has(func(f *place) bool { return f.evaluates }):
		return "evaluation"
	case p.has(func(f *place) bool { return f.trainer }):
		return "training"
	default:
		return ""
	}
}

func (p path) waitsForInput() bool {
	return p.inLibrary().has(func(f *place) bool { return f.waitsForInput })
}

// classify says what a trainer does. A thread that holds the GIL is in no wait, whatever its line says.
func (p path) classify(state stack.State) (Part, Activity) {
	part, inner := p.part(), p[len(p)-1]
	mayWait := state != stack.Interpreting
	spins := state == stack.Native || state == stack.Unknown
	switch {
	case part == Checkpoint || part == Compile || p.has(func(f *place) bool { return f.fetches || f.opaque }):
		return part, Works
	case part == Communication:
		return part, Blocks
	case mayWait && (inner.sync || inner.syncCall):
		return Host, Syncs
	case mayWait && inner.copyCall:
		return Transfer, Blocks
	case part == DataLoading:
		return part, Works
	case inner.launcher:
		return Host, Launches
	case spins && ((inner.readsBack && !inner.hostCall) || inner.trainer):
		return Host, Blocks
	default:
		return Host, Works
	}
}

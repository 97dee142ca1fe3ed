package judge

// Every threshold of the judge, with what it rests on. "H100" is the recordings that docs/diagnosis.md lists.
// Shares run from 0 to 1, times are seconds, sizes are bytes, and rates are per second.

// What the budget's contract fixes.
const (
	// A total is partial once partialShare of its time, and partialIntervals collections, are unmeasured.
	partialShare, partialIntervals = 0.01, 2
	// leastCoverage is the share of the held time that a verdict needs.
	leastCoverage = 0.5
	// A loss is the cause if it is costlyLoss of the working time in all, or costlyPart in one part other than the host.
	costlyLoss, costlyPart = 0.2, 0.1
	// notableLoss is named even where the GPUs themselves are the limit.
	notableLoss = 0.05
	// longPause is a pause of minutes, which is rest. A running job gets startingUp to begin its work.
	longPause, startingUp = 120, 600
	// shortestStandstill is longer than a process takes to exit, which on the H100 was up to 2 s.
	shortestStandstill = 5
	// shortestWork is ten readings of a watched run, which is enough to judge the work after a longer start-up.
	shortestWork = 5
	// lasting is how long a hang or a slow rank must last in a long job; Minder (NSDI 2025) waits four minutes.
	// In a short job, lastingShare of its time does.
	lasting, lastingShare = 300, 0.2
)

// Work and rest.
const (
	// leastWork is the smallest utilization that the driver reports.
	leastWork = 0.01
	// A blip is work of at most blipSeconds and blipShare of all, set apart by a pause: a context's first kernels,
	// a warm-up step, or the scrubbing of memory at exit. On the H100 the longest was 0.2 s.
	blipSeconds, blipShare = 2, 0.05
	// warmUpLevel is the share of a job's usual utilization below which its work has not begun. H100: up to 0.17, mostly under 0.06.
	warmUpLevel = 0.1
	// modelBytes is more than a CUDA context holds, which on the H100 is 0.6 GiB, and loadingBytes is a model's growth in a step.
	modelBytes, loadingBytes = 1.5 * (1 << 30), 256 << 20
)

// How full a GPU is while a kernel runs. Density is SM activity over utilization.
const (
	// waitDensity is a collective's: NCCL's kernels take 2.5 to 22% of the SMs. No wait is denser than mostWaitDensity.
	waitDensity, mostWaitDensity = 0.15, 0.25
	// fullDensity is the lowest of real kernels that fill a GPU: 0.66 in vLLM's decoding, and 0.75 to 0.97 in training.
	fullDensity = 0.66
	// sparseDensity lies between that and launch-bound jobs, which have 0.01 to 0.35.
	sparseDensity = 0.45
	// Without SM activity, a wait and full kernels have this Real Utilization. H100: 0.14, and 0.46 or more.
	waitScore, fullScore = 0.15, 0.45
	// Without counters, they draw this share of the power limit. H100: 0.17 at rest, 0.18 in a wait, 0.62 or more when full.
	restPower, waitPower, fullPower = 0.17, 0.18, 0.45
	// mostlyBusy is the utilization from which power and the clock describe the kernels, and not the time between them.
	mostlyBusy = 0.5
	// keptFed is the utilization from which faster launches gain little. H100: 19% for tiny kernels, 95% as a CUDA graph.
	keptFed = 0.9
	// spinning is the utilization of a GPU that stays in one kernel. H100: 100%, against 98% for a CUDA graph of tiny kernels.
	spinning = 0.99
	// noActivity is tensor or DRAM activity that a waiting kernel does not reach.
	noActivity = 0.02
	// tensorWork is tensor activity that small kernels do not reach. H100: 0, against 0.11 for a ResNet.
	tensorWork = 0.05
	// busyMemory is the DRAM activity, and memoryPerTensor its ratio to the tensor cores', of kernels that wait for memory.
	// Decoding and a matrix-vector product have 0.67 to 0.9, and 25 times or more. Training has up to 0.59, and 4.8 times.
	busyMemory, memoryPerTensor = 0.5, 6
	// fp32Work is the FP32 pipe's activity in fp32 training: 0.62 on the H100, against 0.04 or less. Without that counter,
	// tensor and FP64 activity are under unusedPipe: 0.015 to 0.03 in fp32, against 0.11 or more.
	fp32Work, unusedPipe = 0.3, 0.04
	// tensorAdvantage is how many times the tensor cores' peak is that of the FP32 pipe: 15 on the H100, 16 on the A100.
	tensorAdvantage = 16
)

// Ranks.
const (
	// leastWait is within what healthy ranks differ by: the highest has 4% more SM activity than the median.
	leastWait = 0.08
	// In a step with a slow rank, its peers wait for lagWait of the time, and it waits for under culpritWait of what they do.
	lagWait, culpritWait = 0.15, 0.3
	// A straggler takes leastLagSteps readings and, in a short job, lagShare of the working time. That is more than rank 0 spends on
	// logging and evaluation, and less than the 0.57 in ByteDance's trace of a slowed worker.
	leastLagSteps, lagShare = 5, 0.25
	// fewGPUs is the largest share of a job's GPUs that can be stragglers. More are a role, such as a pipeline stage.
	fewGPUs = 1.0 / 8
	// sameMemory is by how much the memory of replicas differs. Pipeline stages differ by more.
	sameMemory = 0.1
	// heldDown is the share of its own or its peers' best clock under which a busy GPU is throttled. At its power limit
	// a healthy H100 has 0.7, and capped at 200 W it has 0.17. A slow rank with power to spare is throttled under slowClock.
	heldDown, slowClock = 0.5, 0.88
	// atPowerLimit is the share of the limit that a capped GPU draws. H100: 0.96 to 1.
	atPowerLimit = 0.9
	// setsThePace is the share of the working time in which a throttled GPU must compute to be the limit.
	setsThePace = 0.75
)

// Data on the move.
const (
	// pageableRate is what a copy from pageable memory reaches: 8.3 GB/s on the H100, with the copy engine 16% busy.
	// Loaders that kept it busy moved 2.4 GB/s at most, which is under bulkRate.
	pageableRate, bulkRate = 8e9, 4e9
	// unexplained is the utilization without graphics activity that readings at different moments do not explain.
	unexplained = 0.25
	// exchangeRate is more than launching kernels puts on PCIe, which on the H100 was up to 0.15 GB/s.
	exchangeRate = 0.25e9
	// streamRate is traffic that is more than logs and heartbeats, and savingRate writes that are.
	streamRate, savingRate = 1 << 20, 4 << 20
	// slowestSave is what a checkpoint reaches on a busy network file system. On the H100's disk it was 1.4 GB/s.
	slowestSave = 200e6
	// inputRate is what a trainer reads that loads its own input. H100: 23 and 50 MB/s, against 0 for other host work.
	inputRate = 10e6
)

// The host.
const (
	// occupied is the share of the time in which a process that sets the pace is not waiting for work. H100: 0.95 or more.
	// One that waits for another has under atRest.
	occupied, atRest = 0.7, 0.3
	// usedUp is the share of its cores that a job wants if it is short of them. H100: 0.92 or more, against 0.56 with 8 workers.
	usedUp = 0.85
	// trainerCores is the most that a trainer needs to feed a GPU. Beyond that, PyTorch's threads spin: 15 cores on the H100.
	trainerCores = 1.5
	// mostOfTheWait is the share of the GPUs' wait that one activity of the host must fill to explain it.
	mostOfTheWait = 0.5
)

// Python stacks.
const (
	// notableLine is the share of the working time from which a line is named in a job that loses much, and notableLoss in any other.
	// On the H100, no line of a healthy job had as much. leastLineSeconds is ten samples.
	notableLine, leastLineSeconds = 0.03, 0.2
	// stuckThroughout is how long a trainer must wait, with nothing else going on, for that alone to be a hang.
	// stuckShare leaves room for the moments at which the wait begins and ends.
	stuckThroughout, stuckShare = 8, 0.8
)

// Memory.
const (
	// fullMemory is the share in use at which an allocation fails, and brimFull that which says so without an exit status.
	// The leak on the H100 ended at 0.99.
	fullMemory, brimFull = 0.92, 0.97
	// leastGrowth is the share of the memory by which a leak grows in each sixth of a run.
	leastGrowth = 0.005
)

// Inference engines. None of these has been held against an engine on a real GPU, apart from the decoding above.
const (
	// shortestRest is longer than a client takes between one answer and its next request.
	shortestRest = 1
	// An engine that counts tokens as it makes them does so many times a second. One that has not for shortestStall has stalled,
	// unless its GPUs compute, as on a long prompt. Then it gets longestRequest, which is the default timeout of OpenAI's client.
	shortestStall, longestRequest = 15, 600
	// A rate must last shortestLoad to be the best load, and lumpyLoad where tokens are counted when a request ends.
	shortestLoad, lumpyLoad = 10, 60
	// smallBatch is the requests at a time, and lightLoad the share of its best rate, under which an engine without a queue lacks requests.
	smallBatch, lightLoad = 4, 0.5
	// longQueue is the waiting requests, as a share of those that run, that are more than the arrivals of one step.
	longQueue = 0.1
	// fullCache is the use of the KV cache at which the next request seldom fits.
	fullCache = 0.9
	// busyTensor is the tensor activity of large matrix products. Below it, DRAM activity of decodingMemory times as much is the limit.
	busyTensor, decodingMemory = 0.4, 1.5
)

package stacks

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/model/stack"
)

const origin = 1.8e9

// samplesOf takes a writer's chunk through JSON, as a recording does.
func samplesOf(w *Writer) *Samples {
	chunk, _ := w.Take()
	content, _ := json.Marshal(chunk)
	var read Chunk
	_ = json.Unmarshal(content, &read)
	s := &Samples{}
	s.Read(read)
	return s
}

// costsOf stands in for the judge: all idle time is lost, to the parts that the stacks name and else to the host.
func costsOf(s *Samples, edges []float64, gpus ...GPU) []Cost {
	c := s.Charge(edges, gpus)
	return c.Costs(func(gpu, step int, part Part) float64 {
		waits := c.Wait(gpu, step).Parts
		waits[Host] = 1 - waits[DataLoading] - waits[Checkpoint] - waits[Communication] - waits[Transfer]
		return waits[part] * gpus[gpu].Idle[step] * (edges[step+1] - edges[step])
	})
}

// costliest returns a cost of the line that has the most in all, and that sum.
func costliest(costs []Cost) (first Cost, seconds float64) {
	byLine := map[int]float64{}
	for _, c := range costs {
		if byLine[c.Line.Line] += c.Seconds; byLine[c.Line.Line] > seconds {
			first, seconds = c, byLine[c.Line.Line]
		}
	}
	return first, seconds
}

// statement is a line of a made-up training loop.
type statement struct {
	source  string
	library string
	state   stack.State
	// host is its own time, and kernel what it queues at its end. With waits it first waits until the queue is empty.
	host, kernel float64
	waits        bool
	// every makes it run only in some steps.
	every int
}

func (s statement) thread(line int) stack.Thread {
	t := stack.Thread{State: s.state, Frames: []stack.Frame{{File: "train.py", Function: "main", Line: line, Source: s.source}}}
	if s.library != "" {
		t.Frames = append(t.Frames, stack.Frame{File: "/env/site-packages/" + s.library, Function: "call", Line: 1})
	}
	return t
}

// play runs a loop against a queue of kernels, samples it, and reads the GPU twice a second.
// truth has, by line, the time in which the GPU was idle.
func play(w *Writer, pid int, loop []statement, seconds float64, random *rand.Rand) (edges []float64, g GPU, truth map[int]float64) {
	const reading = 0.5
	g, truth = GPU{PIDs: []int{pid}, Idle: make([]float64, int(seconds/reading))}, map[int]float64{}
	for i := range len(g.Idle) + 1 {
		edges = append(edges, origin+float64(i)*reading)
	}
	var now, queueEnd, nextSample float64
	for step := 1; now < seconds; step++ {
		for i, s := range loop {
			if s.every > 0 && step%s.every > 0 {
				continue
			}
			end := now + s.host*(0.8+0.4*random.Float64())
			if s.waits {
				end += max(queueEnd-now, 0)
			}
			for at := max(now, queueEnd); at < min(end, seconds); {
				slot := int(at / reading)
				until := min(end, float64(slot+1)*reading)
				g.Idle[slot], truth[i+1] = g.Idle[slot]+(until-at)/reading, truth[i+1]+until-at
				at = until
			}
			for ; nextSample < end; nextSample += 0.01 + 0.02*random.Float64() {
				w.Add(time.UnixMilli(int64((origin+nextSample)*1000)), pid, w.See(s.thread(i+1), false), Stack{}, 0)
			}
			now = end
			if s.kernel > 0 {
				queueEnd = max(queueEnd, now) + s.kernel
			}
		}
	}
	return edges, g, truth
}

func forward(kernel float64) statement {
	return statement{source: "model(x)", library: "torch/nn/modules/linear.py", state: stack.Native, host: kernel / 20, kernel: kernel}
}

func load(seconds float64) statement {
	return statement{source: "for x in loader:", library: "torch/utils/data/dataloader.py", state: stack.Native, host: seconds}
}

func work(seconds float64) statement {
	return statement{source: "log(x)", state: stack.Interpreting, host: seconds}
}

func wait(source string) statement {
	return statement{source: source, state: stack.Native, waits: true}
}

// Each loop has a line with more samples than the guilty one, or a guilty one that looks like an innocent one.
func TestOnlyTheGPUsIdleTimeIsCharged(t *testing.T) {
	item := wait("total += loss.item()")
	periodic := func(s statement, every int) statement { s.every = every; return s }
	for name, loop := range map[string]func(k float64) []statement{
		"host work overlaps": func(k float64) []statement { return []statement{load(k / 3), forward(k), work(0.8 * k), item} },
		"a loader overlaps":  func(k float64) []statement { return []statement{forward(k), load(0.8 * k), item, work(k / 3)} },
		"no line waits":      func(k float64) []statement { return []statement{load(2 * k), forward(k)} },
		"work outlasts":      func(k float64) []statement { return []statement{forward(k), work(1.8 * k), item} },
		"an unknown wait":    func(k float64) []statement { return []statement{forward(k), wait("a[i] = loss"), load(k / 2)} },
		"a copy waits": func(k float64) []statement {
			return []statement{load(0.7 * k), wait("x = x.to(device)"), work(k / 3), forward(k)}
		},
		"a pause now and then": func(k float64) []statement {
			return []statement{forward(k), work(0.7 * k), item, periodic(work(10*k), 20)}
		},
		"a pause before a copy": func(k float64) []statement {
			return []statement{wait("x = x.to(device)"), forward(k), periodic(work(4*k), 10)}
		},
		"launches are not seen": func(k float64) []statement {
			return []statement{work(k / 2), {source: "launch()", kernel: k}, work(0.8 * k), item}
		},
	} {
		for seed, kernel := range []float64{0.002, 0.01, 0.06, 0.3} {
			t.Run(fmt.Sprint(name, kernel), func(t *testing.T) {
				const seconds = 60
				w := NewWriter()
				edges, g, truth := play(w, 1, loop(kernel), seconds, rand.New(rand.NewPCG(uint64(seed), 1)))
				got := map[int]float64{}
				for _, c := range costsOf(samplesOf(w), edges, g) {
					got[c.Line.Line] += c.Seconds
				}
				for line := 1; line <= len(loop(kernel)); line++ {
					assert.InDelta(t, truth[line]/seconds, got[line]/seconds, 0.04, "line %d", line)
				}
			})
		}
	}
}

func TestAWaitForAPeerGoesToThePeersLine(t *testing.T) {
	w, random := NewWriter(), rand.New(rand.NewPCG(1, 1))
	reduce := statement{source: "loss.backward()", library: "torch/nn/parallel/distributed.py", state: stack.Asleep, host: 0.06}
	edges, fast, _ := play(w, 1, []statement{forward(0.04), wait("loss.item()"), reduce}, 30, random)
	_, slow, truth := play(w, 2, []statement{forward(0.04), wait("loss.item()"), work(0), load(0.06)}, 30, random)
	s := samplesOf(w)
	assert.Greater(t, s.Charge(edges, []GPU{fast, slow}).Wait(0, 10).Parts[Communication], 0.8)
	first := costsOf(s, edges, fast, slow)[0]
	assert.Equal(t, []any{2, 4, DataLoading}, []any{first.PID, first.Line.Line, first.Part})
	assert.InEpsilon(t, 2*truth[4], first.Seconds, 0.1)
	assert.InEpsilon(t, truth[4], first.PeerSeconds, 0.1)
}

func TestARunOfDaysKeepsItsSumsInBoundedMemory(t *testing.T) {
	w, s := NewWriter(), &Samples{}
	var lines []Stack
	for line := range 50 {
		lines = append(lines, w.See(work(1).thread(line+1), false))
	}
	const samples, seconds = 400_000, 4 * 86400
	for i := range samples {
		w.Add(time.UnixMilli(origin*1000+int64(i)*seconds*1000/samples), 1, lines[i%7*(i%8)], Stack{}, 0)
		if i%1000 == 999 {
			chunk, _ := w.Take()
			s.Read(chunk)
		}
	}
	assert.LessOrEqual(t, len(s.counts), maxCounts)
	first, lost := costliest(costsOf(s, []float64{origin, origin + seconds}, GPU{PIDs: []int{1}, Idle: []float64{1}}))
	assert.Equal(t, 1, first.Line.Line)
	assert.InEpsilon(t, seconds*(1-6.0/7*7/8), lost, 0.01)
}

func TestADamagedChunkCostsOnlyItsSamples(t *testing.T) {
	w := NewWriter()
	edges, g, _ := play(w, 1, []statement{load(0.02), forward(0.01)}, 5, rand.New(rand.NewPCG(1, 1)))
	s := samplesOf(w)
	at := int64(origin*1000 + 1000)
	s.Read(Chunk{
		Frames:  map[int32]stack.Frame{90: {File: "a\x1b[2J.py", Line: 9}},
		Stacks:  map[int32][2]int32{90: {91, 90}, 91: {90, 90}, 92: {0, 1234}, 93: {0, 90}, -1: {-2, 0}},
		Samples: [][7]int64{{at, 1, 90}, {at, 1, 91}, {at, 1, 92}, {at, 1, -1}, {at, 1, 93, 99, 91}, {-1, -1, 93}},
	})
	costs := costsOf(s, edges, g)
	require.NotEmpty(t, costs)
	assert.Equal(t, DataLoading, costs[0].Part)
	assert.False(t, slices.ContainsFunc(costs, func(c Cost) bool { return c.Line.File == "a\x1b[2J.py" }))
}

func TestALoaderIsKnownByTheFrameworksLoopThatReadsIt(t *testing.T) {
	for file, loop := range map[string]string{"evaluation_loop.py": "evaluation", "training_epoch_loop.py": "training"} {
		w := NewWriter()
		seen := w.See(stack.Thread{State: stack.Interpreting, Frames: []stack.Frame{
			{File: "train.py", Function: "<module>", Line: 20, Source: "trainer.fit(model, train, val)"},
			{File: "/env/site-packages/lightning/pytorch/loops/" + file, Function: "run", Line: 1},
			{File: "/env/site-packages/torch/utils/data/dataloader.py", Function: "__next__", Line: 1},
		}}, false)
		w.Add(time.UnixMilli(origin*1000+500), 1, seen, Stack{}, 0)
		s := samplesOf(w)
		l, _ := s.Loader(costsOf(s, []float64{origin, origin + 1}, GPU{PIDs: []int{1}, Idle: []float64{1}}))
		assert.Equal(t, loop, l.Loop)
	}
}

func TestALongStartUpKeepsItsLinesInBoundedMemory(t *testing.T) {
	// Line 1 takes 1,000 s and line 2 the next 2,600. In the last 400 s, at line 3, the process is a rank and is sampled more often.
	w, b := NewWriter(), &Backlog{}
	for tick := range 40_000 {
		at := time.UnixMilli(origin*1000 + int64(tick)*100)
		switch {
		case tick < 36_000:
			b.Add(at, 1, w.See(work(1).thread(1+min(tick/10_000, 1)), false))
			require.Less(t, len(b.samples), maxBacklog)
		default:
			w.AddBacklog(b)
			w.Add(at, 1, w.See(work(1).thread(3), false), Stack{}, 0)
		}
	}
	line, seconds := samplesOf(w).Longest(origin, origin+4000)
	assert.Equal(t, 2, line.Line)
	assert.InEpsilon(t, 2600, seconds, 0.1)
}

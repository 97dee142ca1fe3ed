package sim

import (
	"context"
	"maps"
	"math/rand/v2"
	"sync"
	"time"
)

// frame is how often a scenario's loads change.
const frame = 100 * time.Millisecond

type player struct {
	host *Host
	fail context.CancelCauseFunc
	// engine is that of the process that is played, or of an ancestor.
	engine *Engine
}

// Play runs the scenario's jobs and faults on h until ctx ends or a job fails.
func (s *Scenario) Play(ctx context.Context, h *Host) error {
	playing, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	p := &player{host: h, fail: fail}
	var all sync.WaitGroup
	for _, plan := range s.Jobs {
		all.Go(func() { p.keep(playing, plan, nil) })
	}
	for _, f := range s.Faults {
		all.Go(func() {
			if sleep(playing, f.At) {
				p.check(h.Update(f.apply))
			}
		})
	}
	<-playing.Done()
	all.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(playing)
}

func (f *Fault) apply(w *World) {
	g := w.GPUs[f.GPU]
	g.Fault, g.Celsius, g.ClockReasons = f.Return, f.Celsius, f.ClockReasons
	maps.Copy(g.Fields, f.Fields)
	maps.Copy(g.Returns, f.Returns)
	for state, value := range map[*int]*int{
		&g.PCIeWidth: f.PCIeWidth, &g.PCIeGeneration: f.PCIeGeneration, &g.SMClockMHz: f.SMClockMHz,
		&g.NVLinksDown: f.NVLinksDown, &g.NVLinkErrors: f.NVLinkErrors,
	} {
		if value != nil {
			*state = *value
		}
	}
	if f.Reload {
		w.Generation++
	}
	if f.Xid != 0 {
		g.Xids = append(g.Xids, f.Xid)
	}
}

func (l Load) waver(noise float64, random *rand.Rand) Load {
	wavered := l.times(1 + noise*(2*random.Float64()-1))
	wavered.Utilization, wavered.Copying, wavered.Encoder, wavered.Decoder = l.Utilization, l.Copying, l.Encoder, l.Decoder
	return wavered
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (p *player) check(err error) bool {
	if err != nil {
		p.fail(err)
	}
	return err == nil
}

func (p *player) keep(ctx context.Context, plan *JobPlan, parent *Job) {
	for sleep(ctx, plan.Start) {
		p.live(ctx, plan, parent)
		if plan.Then != "restart" {
			return
		}
	}
}

// live runs one process from its start to its exit, which its children do not outlast.
func (p *player) live(ctx context.Context, plan *JobPlan, parent *Job) {
	var job *Job
	var err error
	switch spec := (Spec{Command: plan.Command, Env: plan.Env}); {
	case parent != nil:
		job, err = parent.SpawnWith(plan.Env, plan.Command)
	case plan.Serves == "":
		job, err = p.host.Spawn(spec)
	default:
		p = &player{host: p.host, fail: p.fail}
		p.engine, err = p.host.SpawnEngine(spec, plan.Serves)
		if err == nil {
			defer p.engine.Exit()
			job = p.engine.Job
		}
	}
	if !p.check(err) {
		return
	}
	defer job.Exit()
	if plan.Title != "" {
		p.check(job.SetTitle(plan.Title))
	}
	var children sync.WaitGroup
	defer children.Wait()
	ctx, end := context.WithCancel(ctx)
	defer end()
	for _, child := range plan.Children {
		children.Go(func() { p.keep(ctx, child, job) })
	}

	random := rand.New(rand.NewPCG(uint64(plan.GPU), uint64(len(plan.Command))))
	var held float64
	for i := 0; ctx.Err() == nil; i++ {
		if i == len(plan.Phases) {
			switch {
			case plan.Then == "exit" || plan.Then == "restart":
				return
			case plan.Then == "loop":
				i = 0
			case i == 0:
				<-ctx.Done()
				return
			default:
				i--
			}
		}
		p.act(ctx, job, plan.GPU, &plan.Phases[i], held, random)
		held = plan.Phases[i].VRAM
	}
}

func (p *player) act(ctx context.Context, job *Job, gpu int, phase *Phase, held float64, random *rand.Rand) {
	p.check(job.Work(phase.CPU, phase.Read*MiB, phase.Write*MiB))
	if phase.Serving != nil && p.engine != nil {
		p.engine.Serve(*phase.Serving)
	}
	for began := time.Now(); ; {
		vram := phase.VRAM
		if phase.Ramp && phase.For > 0 {
			vram = held + (vram-held)*min(float64(time.Since(began)+frame)/float64(phase.For), 1)
		}
		p.check(p.host.Update(func(w *World) {
			if vram == 0 {
				w.GPUs[gpu].Remove(job.PID)
			} else {
				w.GPUs[gpu].Place(Process{PID: job.PID, Memory: uint64(vram) * MiB, Load: phase.waver(phase.Noise, random)})
			}
		}))
		if !sleep(ctx, frame) || time.Since(began) >= phase.For {
			return
		}
	}
}

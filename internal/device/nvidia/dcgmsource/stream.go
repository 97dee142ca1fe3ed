package dcgmsource

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// stream is one dcgmi dmon. It covers the cards of one model, since a field
// that one card refuses fails the whole command.
type stream struct {
	*Source
	model   string
	devices map[dcgm.Entity]gpu.Device
	// refusal is why a field was last refused.
	refusal error
}

const (
	// engineDown is dcgmi's exit status without a host engine.
	engineDown = 235
	// silence is how long dmon may print nothing before it counts as hung.
	silence = 10 * time.Second
	// retryBusy is when fields are asked for again that a profiler was using.
	retryBusy = 5 * time.Minute
)

var errRetry = errors.New("refused fields are tried again")

func (s *stream) args(ids []int, period time.Duration) []string {
	var fields, entities []string
	for _, id := range ids {
		fields = append(fields, strconv.Itoa(id))
	}
	for entity := range s.devices {
		entities = append(entities, entity.String())
	}
	slices.Sort(entities)
	milliseconds := strconv.FormatInt(period.Milliseconds(), 10)
	return []string{"dmon", "-e", strings.Join(fields, ","), "-i", strings.Join(entities, ","), "-d", milliseconds}
}

// accept adds to ids those of more that the engine takes with them, the first
// ones by preference. It halves the list, since dcgmi does not name what it refuses.
func (s *stream) accept(ctx context.Context, ids, more []int) ([]int, error) {
	all := slices.Concat(ids, more)
	_, err := s.options.call(ctx, append(s.args(all, time.Millisecond*100), "-c", "1")...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() == engineDown || !exit.Exited() {
		return all, err
	}
	s.refusal = err
	if len(more) == 1 {
		return ids, nil
	}
	ids, err = s.accept(ctx, ids, more[:len(more)/2])
	if err != nil {
		return nil, err
	}
	return s.accept(ctx, ids, more[len(more)/2:])
}

// run reads dmon until it fails or ctx ends.
func (s *stream) run(ctx context.Context) error {
	wanted, supplementary := s.options.fields(s.model)
	ids, err := s.accept(ctx, nil, wanted)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if len(ids) < len(wanted) {
		refused := slices.DeleteFunc(wanted, func(id int) bool { return slices.Contains(ids, id) })
		s.notices.Report(notice.Notice{
			Key:     fmt.Sprint("dcgmi.refused/", s.model, refused),
			Problem: fmt.Sprintf("DCGM refuses the fields %v on %s, so they are left out.", refused, s.model),
			Remedy: "Profiling fields (above 1000) need a data-centre card, nv-hostengine running as root, " +
				"and no other profiler.",
		}, zap.Error(s.refusal))
		if strings.Contains(s.refusal.Error(), "-34") {
			defer time.AfterFunc(retryBusy, func() { cancel(errRetry) }).Stop()
		}
	}
	if len(ids) == 0 {
		<-ctx.Done()
		return context.Cause(ctx)
	}
	if len(supplementary) > 0 {
		ids, err = s.accept(ctx, ids, supplementary)
		if err != nil {
			return err
		}
	}

	// The kernel ends the child with the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := s.options.command(ctx, s.args(ids, s.period)...)
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	err = cmd.Start()
	if err != nil {
		return err
	}
	watchdog := time.AfterFunc(silence, func() { cancel(errors.New("dmon has stopped printing")) })
	defer watchdog.Stop()
	dmon := dcgm.NewDmon(ids...)
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if row, _ := dmon.Line(lines.Text()); row != nil && s.devices[row.Entity].ID != "" {
			watchdog.Reset(silence)
			s.store(s.devices[row.Entity], row)
		}
	}
	_ = cmd.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("dmon has ended: %s", cmd.ProcessState)
}

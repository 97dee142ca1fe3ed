package series_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/model/schema"
	"github.com/gpuproc/gpuproc/internal/otlp/series"
	"github.com/gpuproc/gpuproc/internal/testing/flat"
)

func TestBeginningsAndEnds(t *testing.T) {
	var plain series.Labels
	at := func(second int) time.Time { return time.Unix(int64(100+second), 0) }
	set := func(s *series.Group) { s.Set(schema.HWPower, plain, opt.Some(7)) }
	add := func(s *series.Group) { s.Add(schema.HWEnergy, plain, 5, at(-1)) }
	total := func(s *series.Group) { s.Total(schema.HWEnergy, plain, 9, at(-1)) }
	reborn := func(s *series.Group) { s.Born(at(1)); add(s) }
	type steps []func(*series.Group)
	for want, steps := range map[string]steps{
		"7 end":               {set},
		"7 7 end":             {set, (*series.Group).Hold, set},
		"9 9 9 end":           {total},
		"0 10 10 10 end":      {add, add},
		"0 5 5 end":           {add},
		"9 end":               {total, func(s *series.Group) { s.Cut(schema.HWEnergy) }},
		"0 10 0 10 10 10 end": {add, add, reborn, reborn},
		"":                    {func(s *series.Group) { s.Set(schema.HWPower, plain, opt.Float{}) }},
	} {
		registry := series.NewRegistry(&series.Scope{}, 2*time.Second)
		var got []string
		for second := range 10 {
			if second < len(steps) {
				steps[second](registry.Group(plain, plain))
			}
			for _, p := range flat.Of(registry.Flush(at(second))) {
				if p.Ended {
					got = append(got, "end")
				} else {
					got = append(got, fmt.Sprint(p.Value))
				}
			}
		}
		assert.Equal(t, "["+want+"]", fmt.Sprint(got))
	}
}

func TestACounterThatFallsStartsAnew(t *testing.T) {
	var c series.Counter
	var rises []float64
	for second, value := range []float64{4294967000, 4294967290, 12, 40} { // a 32-bit wrap
		if rise, ok := c.Observe(value, time.Unix(int64(10+second), 0), time.Unix(1, 0)); ok {
			rises = append(rises, rise)
		}
	}
	assert.Equal(t, []float64{290, 28}, rises)
	assert.Equal(t, time.Unix(11, 0), c.Start)
}

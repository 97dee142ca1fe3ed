package nvidia

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
)

func TestStatusOverTime(t *testing.T) {
	type fields = map[gpu.Field]float64
	type step struct {
		minute   int
		fields   fields
		xid      int
		degraded bool
	}
	for name, steps := range map[string][]step{
		"an Xid lasts until the reset": {
			{fields: fields{gpu.Energy: 100}, xid: 48, degraded: true},
			{minute: 600, fields: fields{gpu.Energy: 900}, degraded: true},
			{minute: 601, fields: fields{gpu.Energy: 5}},
		},
		"an Xid ends where no reset can be seen": {{xid: 140, degraded: true}, {minute: 11}},
		"an application's Xid":                   {{xid: 13}},
		"only new ECC errors": {
			{fields: fields{gpu.ECCUncorrected: 3}},
			{minute: 1, fields: fields{gpu.ECCUncorrected: 4}, degraded: true},
			{minute: 12, fields: fields{gpu.ECCUncorrected: 4}},
		},
		"an ECC error lasts until a reset where one can be seen": {
			{fields: fields{gpu.ECCUncorrected: 0, gpu.Energy: 500}},
			{minute: 1, fields: fields{gpu.ECCUncorrected: 1, gpu.Energy: 600}, degraded: true},
			{minute: 30, fields: fields{gpu.ECCUncorrected: 1, gpu.Energy: 900}, degraded: true},
			{minute: 31, fields: fields{gpu.ECCUncorrected: 0, gpu.Energy: 5}},
		},
		"a missing value is no repair": {
			{fields: fields{gpu.RowRemapPending: 1}, degraded: true},
			{minute: 20, degraded: true},
			{minute: 21, fields: fields{gpu.RowRemapPending: 0, gpu.RowRemapUncorrected: 1}},
		},
	} {
		var status Status
		for _, s := range steps {
			var v gpu.Values
			for f, x := range s.fields {
				v.Set(f, opt.Some(x))
			}
			now := time.Unix(int64(60*s.minute), 0)
			status.Observe(&v, []int{s.xid}, now)
			status.Expire(now)
			assert.Equal(t, s.degraded, status.State() == gpu.StatusDegraded, "%s, minute %d", name, s.minute)
		}
	}
}

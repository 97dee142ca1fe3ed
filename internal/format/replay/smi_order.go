package replay

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpuproc/gpuproc/internal/device/nvidia/dcgm"
	"github.com/gpuproc/gpuproc/internal/format/cell"
	"github.com/gpuproc/gpuproc/internal/model/gpu"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// rowOrder tells the GPUs of a log apart when no column names them: nvidia-smi lists them in the order of their indices.
type rowOrder struct {
	// gpus is the number of rows per reading.
	gpus int
	// apart reports whether a reading ends between two rows. It is nil if only counting tells.
	apart func(above, below *smiRow) bool
}

// maxUnnamedGPUs is the most GPUs that are looked for in such a log.
const maxUnnamedGPUs = 16

// findRowOrder looks at the start of a log. Its evidence is, in this order: pauses between the readings,
// headers between them, and values that come back every few rows.
func findRowOrder(rows []*smiRow) (rowOrder, error) {
	inOtherBlocks := func(above, below *smiRow) bool { return above.block != below.block }
	if rows[0].Time == "" {
		for gpus := 1; gpus <= maxUnnamedGPUs; gpus++ {
			order := rowOrder{gpus: gpus, apart: inOtherBlocks}
			if rows[0].block != rows[len(rows)-1].block && order.fits(rows) {
				return order, nil
			}
		}
		return rowOrder{gpus: periodOfValues(rows)}, nil
	}
	pauses := make([]time.Duration, len(rows)-1)
	for i := range pauses {
		pauses[i] = rows[i+1].at.Sub(rows[i].at).Abs()
	}
	slices.Sort(pauses)
	if len(pauses) == 0 || (len(rows) <= maxUnnamedGPUs && pauses[len(pauses)-1] < 20*time.Millisecond) {
		return rowOrder{gpus: len(rows)}, nil
	}
	for gpus := 2; gpus <= min(maxUnnamedGPUs, len(rows)); gpus++ {
		// With so many GPUs, one pause in that many lies between readings. This is the median of those.
		between := pauses[len(pauses)-1-len(pauses)/(2*gpus)]
		order := rowOrder{gpus: gpus, apart: func(above, below *smiRow) bool { return below.at.Sub(above.at).Abs() > between/2 }}
		if between > 0 && order.fits(rows) {
			return order.orOneFastGPU(rows, between)
		}
	}
	if gpus := periodOfValues(rows); gpus > 1 {
		return rowOrder{gpus: gpus}, nil
	}
	return rowOrder{gpus: 1}, nil
}

// orOneFastGPU handles times in whole seconds, where one GPU that is read twice a second looks like two GPUs.
func (o rowOrder) orOneFastGPU(rows []*smiRow, between time.Duration) (rowOrder, error) {
	wholeSeconds := !slices.ContainsFunc(rows, func(row *smiRow) bool { return !cell.WholeSecond(row.at) })
	if !wholeSeconds || between > time.Second || periodOfValues(rows) == o.gpus {
		return o, nil
	}
	return o, atLine(rows[0].line, errors.New("rows share their second and no column names the GPU, so they can be several GPUs or one "+
		"that was read more often; add a column named index"))
}

// fits reports whether most rows lie in readings of the right size. The first and the last can be cut short.
func (o rowOrder) fits(rows []*smiRow) bool {
	var fitting, misfits, size int
	for i, row := range rows {
		size++
		last := i == len(rows)-1
		if !last && !o.apart(row, rows[i+1]) {
			continue
		}
		if size == o.gpus {
			fitting += size
		} else if size > o.gpus || (!last && size <= i) {
			misfits += size
		}
		size = 0
	}
	return fitting > len(rows)/2 && fitting >= 4*misfits
}

// periodOfValues returns the number of rows after which the slow values of a GPU come back, or 1.
func periodOfValues(rows []*smiRow) int {
	return periodOf(len(rows), func(i, j int) (distance float64) {
		if rows[i].Model != rows[j].Model {
			distance++
		}
		return distance + unlikeness(&rows[i].Fields, &rows[j].Fields, slowFields)
	})
}

var slowFields = []gpu.Field{gpu.MemoryUsed, gpu.MemoryLimit, gpu.Temperature, gpu.Power, gpu.PowerLimit}

func unlikeness(a, b *[dcgm.NumFields]opt.Float, fields []gpu.Field) (sum float64) {
	for _, f := range fields {
		sum += math.Abs(a[f].Value-b[f].Value) / max(a[f].Value, b[f].Value, 1)
	}
	return sum
}

// periodOf returns after how many of some things they are clearly more alike than their neighbours, or 1.
func periodOf(count int, between func(i, j int) float64) int {
	distance := func(lag int) (mean float64) {
		for i := range count - lag {
			mean += between(i, i+lag)
		}
		return mean / float64(count-lag)
	}
	for lag := 2; lag <= min(maxUnnamedGPUs, count/2); lag++ {
		if distance(lag) < distance(1)/3 && (4*lag > count || 2*lag > maxUnnamedGPUs || distance(lag) <= 3*distance(2*lag)) {
			return lag
		}
	}
	return 1
}

func (o rowOrder) notice(timed bool) (n notice.Notice, needed bool) {
	n = notice.Notice{
		Key:     KeyRowOrder,
		Problem: fmt.Sprintf(" has no column that names the GPU, so its rows are read as %d GPUs in turn, numbered from 0.", o.gpus),
		Remedy:  "To be sure, add index to --query-gpu.",
	}
	if o.gpus == 1 {
		n.Problem = " has no column that names the GPU, so all its rows are read as one GPU's."
	}
	return n, o.gpus > 1 || !timed
}

package jobsearch

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/store/promquery"
)

// drawn returns a value for the start, and then one for each # of a picture and NaN for each other character.
func drawn(picture string) []float64 {
	values := []float64{math.NaN()}
	for _, c := range picture {
		values = append(values, map[bool]float64{true: 1, false: math.NaN()}[c == '#'])
	}
	return values
}

func TestJobsThatHaveHadAnIDAreToldApart(t *testing.T) {
	const always, gap = "############", "####....####"
	for name, c := range map[string]struct {
		// Each sighting is a host, a user or -, the steps of two minutes in which it was seen, and further labels.
		sightings      []string
		reported, want string
	}{
		"a gap in the data":         {[]string{"a ada " + gap}, gap, "1-12"},
		"queued again":              {[]string{"a ada " + gap}, always, "9-12 1-4"},
		"a collector's start":       {[]string{"a ada #####.######"}, always, "1-12"},
		"one host of two is away":   {[]string{"a ada " + gap, "b ada " + always}, always, "1-12"},
		"moved to another host":     {[]string{"a ada ######......", "b ada .....#######"}, always, "6-12 1-6"},
		"two clusters":              {[]string{"a ada ##########..", "b bo " + always}, always, "1-12 1-10"},
		"a user that is known late": {[]string{"a - ##..........", "a ada ..##########"}, always, "1-12"},
		"one user, two accounts":    {[]string{"a ada ##### hpc_job_account=x", "b ada ..### hpc_job_account=y"}, always, "3-5 1-5"},
		"one user, two names":       {[]string{"a ada ##### hpc_job_name=x", "b ada ..### hpc_job_name=y"}, always, "3-5 1-5"},
		"one user, two clusters":    {[]string{"a ada " + always + " cluster=x", "b ada ....######## cluster=y"}, always, "5-12 1-12"},
		"renamed":                   {[]string{"a ada ######...... hpc_job_name=x", "a ada .....####### hpc_job_name=y"}, always, "1-12"},
		"moved to another GPU":      {[]string{"a ada #####....... hw_id=0", "a ada ......###### hw_id=1"}, always, "7-12 1-5"},
		"a GPU that is used later":  {[]string{"a ada " + always + " hw_id=0", "a ada ......###### hw_id=1"}, always, "1-12"},
		"moved, and kept one GPU":   {[]string{"a ada #####.......", "b ada #####.######", "c ada ......######"}, always, "7-12 1-5"},
	} {
		var sightings []sighting
		for _, s := range c.sightings {
			words := strings.Fields(s)
			labels := model.Metric{"instance": model.LabelValue(words[0]), "process_owner": model.LabelValue(strings.Trim(words[1], "-"))}
			for _, pair := range append(words[3:], "hpc_job_id=1") {
				name, value, _ := strings.Cut(pair, "=")
				labels[model.LabelName(name)] = model.LabelValue(value)
			}
			row := promquery.Row{Labels: labels, Values: drawn(words[2])}
			sightings = append(sightings, sighting{Row: row, reading: &reading{kind: report.KindJob}})
		}
		var got []string
		grid := promquery.Grid{Step: 2 * time.Minute, Steps: 12}
		for _, u := range usesOf(grid, sightings, map[string][]float64{"a": drawn(c.reported)}) {
			got = append(got, fmt.Sprint(u.first, "-", u.last))
		}
		assert.Equal(t, c.want, strings.Join(got, " "), name)
	}
}

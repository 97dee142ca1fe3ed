package notice

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func newObservedBoard() (*Board, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	return NewBoard(zap.New(core)), logs
}

func TestTroubleIsLoggedOnceUntilItIsResolved(t *testing.T) {
	b, logs := newObservedBoard()
	hung := Notice{Key: "hung", Problem: "It hangs.", Remedy: "Reset it."}
	b.ReportFailure(Driver, hung)
	b.ReportFailure(Driver, hung)
	b.Resolve(hung.Key)
	b.ReportFailure(Driver, hung)
	assert.Equal(t, 2, logs.FilterMessage("It hangs. Reset it.").Len())
	failures, _ := b.TakeCounts()
	assert.Equal(t, map[Source]int{Driver: 3}, failures)
}

func TestLoggingGoesOnAfterManyCauses(t *testing.T) {
	b, logs := newObservedBoard()
	const causes = 10 * maxCauses
	for i := range causes {
		b.Report(Notice{Key: strconv.Itoa(i), Problem: "New."})
		b.Report(Notice{Key: "lasting", Problem: "Lasting."})
	}
	assert.Equal(t, causes, logs.FilterMessage("New.").Len())
	assert.Equal(t, 1, logs.FilterMessage("Lasting.").Len())
	assert.LessOrEqual(t, len(b.said)+len(b.saidBefore), 2*maxCauses)
}

func TestNoSecretIsLogged(t *testing.T) {
	b, logs := newObservedBoard()
	const url = "http://bob:SECRET@host/m?token=SECRET"
	b.Report(Notice{Key: "k", Problem: url + " is down."}, zap.Error(errors.New("get "+url)), zap.String("url", url))
	entry := logs.All()[0]
	n, _ := Of(entry.Context)
	assert.Equal(t, "http://***@host/m?token=*** is down.", entry.Message)
	assert.NotContains(t, fmt.Sprint(entry.ContextMap(), n), "SECRET")
}

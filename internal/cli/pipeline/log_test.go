package pipeline

import (
	"testing"

	"errors"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"

	"github.com/gpuproc/gpuproc/internal/service/notice"
)

func TestAWarningHasTheRemedyOfTheCLIAndIsSafeToPrint(t *testing.T) {
	var warnings []Warning
	notices := notice.NewBoard(Logger(func(w Warning) { warnings = append(warnings, w) }))
	notices.Inform(notice.Notice{Key: "fine", Problem: "All is well."})
	notices.Report(
		notice.Notice{Key: "k", Problem: "It is \x1b[2Jgone.", Remedy: "Set a.key.", CLIRemedy: "Pass --flag."},
		zap.Error(errors.New("no answer")),
	)
	assert.Equal(t, []Warning{{Key: "k", Text: "It is \uFFFD[2Jgone. Pass --flag. (no answer)"}}, warnings)
}

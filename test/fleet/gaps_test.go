package fleet

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// damagedHistory is what a scraper has seen of one host's counter, and the bounds of what may be billed for it.
type damagedHistory struct {
	counter, host []string
	// held is the true time, and missed the most of it that the docs allow the rule to leave out.
	held, missed int
}

const (
	historySeconds = 8 * 3600
	historyStep    = 30
)

// newDamagedHistory has one job that starts at some time, with gaps of up to five hours and collector restarts.
func newDamagedHistory(random *rand.Rand, longestGap int, restarts bool) damagedHistory {
	var h damagedHistory
	start, value, gapTo := 60*random.IntN(120), 0, 0
	for second := 0; second <= historySeconds; second += historyStep {
		if second > start {
			value += historyStep
			h.held += historyStep
		}
		if second > gapTo+300 && second < historySeconds-longestGap-300 && random.IntN(60) == 0 {
			gap := random.IntN(longestGap)
			gapTo = second + gap
			if gap > 100*60 {
				h.missed += gap + 2*historyStep
			}
		}
		inGap := second < gapTo
		if restarts && second > start && random.IntN(100) == 0 {
			// A restart loses what was not yet scraped. In a gap, the counter can also pass its old value unseen.
			h.missed += 3 * historyStep
			if inGap || second < gapTo+historyStep {
				h.missed += value
			}
			value = 0
		}
		switch {
		case inGap:
			h.counter, h.host = append(h.counter, "_"), append(h.host, "_")
		case second < start:
			h.counter, h.host = append(h.counter, "_"), append(h.host, "1")
		default:
			h.counter, h.host = append(h.counter, fmt.Sprint(value)), append(h.host, "1")
		}
	}
	return h
}

// Without restarts and long gaps the bounds meet, so those bills must be exact.
func TestNoSecondIsBilledTwice(t *testing.T) {
	t.Parallel()
	var inputs, checks strings.Builder
	for seed := range 18 {
		longestGap := []int{300, 90 * 60, 5 * 3600}[seed%3]
		h := newDamagedHistory(rand.New(rand.NewPCG(uint64(seed), 15)), longestGap, seed%2 == 0)
		counter := fmt.Sprintf(`gpu_allocation_time_seconds_total{instance="%d",process_owner="%[1]d"}`, seed)
		host := fmt.Sprintf(`system_memory_usage_bytes{instance="%d",system_memory_state="used"}`, seed)
		fmt.Fprintf(&inputs, "  - {series: %q, values: %q}\n", counter, strings.Join(h.counter, " "))
		fmt.Fprintf(&inputs, "  - {series: %q, values: %q}\n", host, strings.Join(h.host, " "))
		billed := fmt.Sprintf(`(sum(sum_over_time(%s{process_owner="%d"}[1d])) or vector(0))`, accountingRule, seed)
		outside := fmt.Sprintf("%s > %d or %[1]s < %[3]d", billed, h.held, h.held-h.missed)
		fmt.Fprintf(&checks, "  - {eval_time: %ds, expr: %q, exp_samples: []}\n", historySeconds, outside)
	}
	test := fmt.Sprintf("rule_files: [%s]\ntests:\n- interval: %ds\n  input_series:\n%s  promql_expr_test:\n%s",
		testkit.Path("deploy/prometheus/rules.yml"), historyStep, &inputs, &checks)
	promtool(t, "test", "rules", testkit.WriteFiles(t, t.TempDir(), map[string]string{"test.yml": test})+"/test.yml")
}

const accountingRule = "owner_class:gpu_allocation_seconds:increase1m"

// checkBill runs rules on a counter with a value at some seconds, and compares what they have billed after ten minutes.
func checkBill(t *testing.T, rules string, values map[int]int, want int) {
	t.Helper()
	samples := slices.Repeat([]string{"_"}, 601)
	for second := range samples {
		if value, ok := values[second]; ok {
			samples[second] = fmt.Sprint(value)
		}
	}
	test := fmt.Sprintf(`rule_files: [rules.yml]
tests:
- interval: 1s
  input_series: [{series: 'gpu_allocation_time_seconds_total{instance="a"}', values: %s}]
  promql_expr_test: [{eval_time: 10m, expr: 'sum(sum_over_time(%s[1d]))', exp_samples: [{labels: '{}', value: %d}]}]
`, strings.Join(samples, " "), accountingRule, want)
	promtool(t, "test", "rules", testkit.WriteFiles(t, t.TempDir(), map[string]string{"test.yml": test, "rules.yml": rules})+"/test.yml")
}

func shippedRules(t *testing.T) string {
	t.Helper()
	rules, err := os.ReadFile(testkit.Path("deploy/prometheus/rules.yml"))
	require.NoError(t, err)
	return string(rules)
}

// A server that takes points out of order shuffles those from before the step with those from after it.
func TestAClockThatStepsBackBillsNothingTwice(t *testing.T) {
	t.Parallel()
	for _, back := range []int{15, 25, 65, 125} {
		values, billable := map[int]int{}, 0
		for second := 3; second-back <= 600; second += 10 {
			if second < 313 {
				values[second] = day + second
			} else {
				values[second-back] = day + second
			}
			billable = second - 3
		}
		checkBill(t, shippedRules(t), values, billable)
	}
}

// promtool has every point from the start, so each range that ends at the present is cut short by the delay instead.
func TestLatePointsAreBilledWhenTheyArrive(t *testing.T) {
	t.Parallel()
	const delay = 20
	values := map[int]int{}
	for second := 3; second <= 600; second += 10 {
		values[second] = day + second
	}
	untilNow := regexp.MustCompile(`_total\[(\d+)m\]\)`)
	rules := untilNow.ReplaceAllStringFunc(shippedRules(t), func(match string) string {
		minutes, _ := strconv.Atoi(untilNow.FindStringSubmatch(match)[1])
		return fmt.Sprintf("_total[%ds] offset %ds)", 60*minutes-delay, delay)
	})
	checkBill(t, rules, values, 573-3)
}

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuproc/gpuproc/internal/testing/testkit"
)

// cutText lists each text that is hidden, or that reaches out of its cell, its card or the window.
// On a phone, a wide table's headings stand before each of its values instead.
const cutText = `(() => {
	const cut = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
	while (walker.nextNode()) {
		const node = walker.currentNode, parent = node.parentElement, range = document.createRange();
		if (!node.data.trim() || parent.closest("svg") || (parent.closest(".wide thead") && innerWidth <= 700)) continue;
		range.selectNodeContents(node);
		const box = range.getBoundingClientRect();
		const frames = [parent.closest("td, th, .tiles div, .stages span"), parent.closest("section"), document.documentElement];
		const leaves = (frame) => box.left < frame.getBoundingClientRect().left - 1 || box.right > frame.getBoundingClientRect().right + 1;
		if (box.width === 0 || frames.filter(Boolean).some(leaves)) cut.push(node.data);
	}
	return cut.join(" | ");
})()`

// a4Width is the printable width of A4 with the page's margins, in CSS pixels.
const a4Width = 703

func TestThePageCutsNoValueOnAPhoneOrOnPaper(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"engine": {"--compare", "testdata/report-v1.json"}, "job": {"--job", "4242"}} {
		t.Run(name, func(t *testing.T) {
			html := filepath.Join(t.TempDir(), "report.html")
			flags = append(flags, "--recording", sample, "--html", html, "--price", "2.5", "--stage", strings.Repeat("long_name", 9)+"=0s..20s")
			for i := range 6 {
				flags = append(flags, "--stage", fmt.Sprintf("c%d=%ds..%ds", i, 33+2*i, 35+2*i))
			}
			reportOf(t, nil, flags...)

			browser := testkit.NewBrowser(t, 360, 2600, "file://"+html)
			browser.Await("body", `(?s)long_name.*c5`)
			browser.Picture("report-phone-" + name)
			for _, width := range []int64{360, 390, 720, 1200} {
				browser.Do(chromedp.EmulateViewport(width, 2600))
				assert.Empty(t, browser.Eval(cutText), "at %d px", width)
				assert.Equal(t, "true", browser.Eval("document.documentElement.scrollWidth <= innerWidth"), "at %d px", width)
			}
			browser.Picture("report-desktop-" + name)

			browser.Do(emulation.SetEmulatedMedia().WithMedia("print"), chromedp.EmulateViewport(a4Width, 1000))
			assert.Empty(t, browser.Eval(cutText), "on A4")
			assert.Equal(t, "avoid", browser.Eval(`getComputedStyle(document.querySelector("figure")).breakInside`))
			browser.Do(chromedp.ActionFunc(func(ctx context.Context) error {
				pdf, _, err := page.PrintToPDF().WithPreferCSSPageSize(true).Do(ctx)
				assert.Regexp(t, `/MediaBox \[0 0 59[45][.\d]* 84[12]`, string(pdf), "A4 in points")
				if dir := os.Getenv("GPUPROC_PICTURES"); dir != "" {
					require.NoError(t, os.WriteFile(filepath.Join(dir, "report-"+name+".pdf"), pdf, 0o600))
				}
				return err
			}))

			// The check must be able to fail.
			browser.Eval(`document.querySelector("table").style.width = "2000px"`)
			assert.NotEmpty(t, browser.Eval(cutText))
		})
	}
}

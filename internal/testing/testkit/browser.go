package testkit

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

// Browser is a tab of a headless Chromium. An uncaught error in the page fails the test.
type Browser struct {
	t   testing.TB
	ctx context.Context
}

// NewBrowser opens a page in a window of a size.
func NewBrowser(t testing.TB, width, height int, url string) *Browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(Program(t, "chromium")),
		chromedp.DisableGPU, chromedp.WSURLReadTimeout(Patience),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-component-update", true),
		// The page must need nothing from outside, and the browser shall reach nothing there.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator, chromedp.WithErrorf(func(string, ...any) {}))
	t.Cleanup(func() { closeTab(); stopBrowser() })
	return openTab(ctx, t, width, height, url)
}

// NewWindow opens a page for another test in the same browser, which is much cheaper than a new one. It shares no storage.
func (b *Browser) NewWindow(t testing.TB, width, height int, url string) *Browser {
	t.Helper()
	browser := cdp.WithExecutor(b.ctx, chromedp.FromContext(b.ctx).Browser)
	profile, err := target.CreateBrowserContext().Do(browser)
	require.NoError(t, err)
	window, err := target.CreateTarget("about:blank").WithBrowserContextID(profile).WithNewWindow(true).Do(browser)
	require.NoError(t, err)
	ctx, closeTab := chromedp.NewContext(b.ctx, chromedp.WithTargetID(window))
	t.Cleanup(closeTab)
	return openTab(ctx, t, width, height, url)
}

func openTab(ctx context.Context, t testing.TB, width, height int, url string) *Browser {
	t.Helper()
	chromedp.ListenTarget(ctx, func(event any) {
		if thrown, ok := event.(*runtime.EventExceptionThrown); ok {
			t.Errorf("the page has thrown: %v", thrown.ExceptionDetails)
		}
	})
	require.NoError(t, chromedp.Run(ctx)) // The tab lives as long as the context of its first run.
	b := &Browser{t, ctx}
	b.Do(chromedp.EmulateViewport(int64(width), int64(height)), chromedp.Navigate(url))
	return b
}

// Do runs actions.
func (b *Browser) Do(actions ...chromedp.Action) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*Patience)
	defer cancel()
	require.NoError(b.t, chromedp.Run(ctx, actions...))
}

// Eval returns the value of a JavaScript expression, or of the promise that it gives, as text.
func (b *Browser) Eval(expression string) (value string) {
	b.t.Helper()
	await := func(p *runtime.EvaluateParams) *runtime.EvaluateParams { return p.WithAwaitPromise(true) }
	b.Do(chromedp.Evaluate("Promise.resolve("+expression+").then(String)", &value, await))
	return value
}

// Text returns the text of the elements that a selector finds, with a space after each piece.
func (b *Browser) Text(selector string) string {
	b.t.Helper()
	return b.Eval(fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.innerText.replace(/\s+/g, " ")).join("\n")`, selector))
}

// Await returns that text once it matches a pattern.
func (b *Browser) Await(selector, pattern string) (text string) {
	b.t.Helper()
	AwaitText(b.t, pattern, func() string { text = b.Text(selector); return text })
	return text
}

// Picture saves the page under a name in the directory GPUPROC_PICTURES, if that is set.
func (b *Browser) Picture(name string) {
	b.t.Helper()
	if dir := os.Getenv("GPUPROC_PICTURES"); dir != "" {
		var png []byte
		b.Do(chromedp.CaptureScreenshot(&png))
		WriteFiles(b.t, dir, map[string]string{name + ".png": string(png)})
	}
}

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/chromedp/cdproto/animation"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

// chromium is a test's handle on the browser, in which each person gets a context with cookies of its own.
type chromium struct {
	t   *testing.T
	ctx context.Context
}

// quitChromium ends the browser, if any test has started it.
var quitChromium = func() {}

// startChromium starts the one browser that all tests share.
var startChromium = sync.OnceValues(func() (context.Context, error) {
	path, err := findChromium()
	if err != nil {
		return nil, err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, quit := chromedp.NewContext(allocator)
	quitChromium = func() {
		// The program may be a script that starts the browser, which would outlive a kill.
		closing, cancel := context.WithTimeout(ctx, testenv.Patience)
		defer cancel()
		_ = chromedp.Cancel(closing)
		quit()
		release()
	}
	return ctx, chromedp.Do(ctx)
})

var errNoChromium = errors.New("there is no Chromium")

// findChromium prefers the headless shell: the same engine, with no window to draw around each tab.
func findChromium() (string, error) {
	for _, name := range []string{
		os.Getenv(testenv.ChromiumVariable), "chromium-headless-shell", "chromium", "google-chrome", "chromium-browser",
	} {
		// Ubuntu ships a chromium-browser that only tells you to install a snap.
		path, err := exec.LookPath(name)
		if err == nil && exec.CommandContext(context.Background(), path, "--version").Run() == nil {
			return path, nil
		}
	}
	return "", errNoChromium
}

func openChromium(t *testing.T) chromium {
	t.Helper()
	ctx, err := startChromium()
	if errors.Is(err, errNoChromium) {
		testenv.Missing(t, "Chromium")
	}
	testenv.Must(t, err)
	return chromium{t: t, ctx: ctx}
}

// tab is a page that is driven with real mouse and key events. An exception or a breach of the CSP fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func (c chromium) newTab() *tab {
	c.t.Helper()
	ctx, closeTab := chromedp.NewContext(c.ctx, chromedp.WithNewBrowserContext())
	p := &tab{t: c.t, ctx: ctx}
	p.do(chromedp.EmulateViewport(1440, 900))
	// Otherwise a tab that another test opens could take the focus from this one.
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	testenv.Must(c.t, err)
	messages := chromedp.Console(ctx)
	var listener sync.WaitGroup
	listener.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.IsException() || strings.Contains(message.Text, "Content Security Policy") {
				c.t.Errorf("the page reported: %s", message)
			}
		}
	})
	c.t.Cleanup(func() {
		closeTab()
		listener.Wait()
	})
	return p
}

// signIn returns a person's inbox, once it is live.
func (c chromium) signIn(baseURL, email string) *tab {
	c.t.Helper()
	p := c.newTab()
	p.signIn(baseURL, email)
	p.live()
	return p
}

func (p *tab) signIn(url, email string) {
	p.t.Helper()
	p.open(url)
	p.fill("[name=email]", email)
	p.fill("[name=password]", password)
	p.press("\r")
	p.sees(".account", email)
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	testenv.Must(p.t, chromedp.Do(p.ctx, steps...))
}

func (p *tab) open(url string) {
	p.t.Helper()
	p.do(chromedp.Navigate(url))
}

func (p *tab) disableScripts() {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	testenv.Must(p.t, err)
}

// paceAnimations sets the speed of the page's animations. At 0, a moment that CSS times lasts for as long as we need.
func (p *tab) paceAnimations(rate float64) {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, animation.SetPlaybackRate, animation.SetPlaybackRateParams{PlaybackRate: rate})
	testenv.Must(p.t, err)
}

func evaluate[T any](p *tab, script string) T {
	p.t.Helper()
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	testenv.Must(p.t, err)
	return result
}

func element(selector string) string {
	return fmt.Sprintf("document.querySelector(%s)", canon.Marshal(selector))
}

// until waits for a condition, across navigations too.
func (p *tab) until(condition string) {
	p.t.Helper()
	var page string
	defer func() {
		if page != "" {
			p.t.Logf("the page showed:\n%s", page)
		}
	}()
	testenv.Eventually(p.t, condition, func() bool {
		script := fmt.Sprintf(`document.readyState === "complete" && (%s) ? "" : location.href + "\n" + document.body.innerText`, condition)
		shown, err := chromedp.Run(p.ctx, chromedp.Evaluate[string](script))
		page = shown
		return err == nil && shown == ""
	})
}

// sees waits until a visible element holds the text.
func (p *tab) sees(selector, text string) {
	p.t.Helper()
	p.until(fmt.Sprintf("%s?.checkVisibility() && %[1]s.innerText.includes(%s)", element(selector), canon.Marshal(text)))
}

func (p *tab) live() {
	p.t.Helper()
	p.sees("#live[data-state=on]", "Live")
}

func (p *tab) has(selector string) bool {
	p.t.Helper()
	return evaluate[bool](p, element(selector)+" !== null")
}

func (p *tab) value(selector string) string {
	p.t.Helper()
	return evaluate[string](p, element(selector)+".value")
}

// centre returns the middle of an element, once that can be clicked.
func (p *tab) centre(selector string) (x, y float64) {
	p.t.Helper()
	p.until(fmt.Sprintf(`%s?.checkVisibility() && !%[1]s.disabled && !%[1]s.closest("[inert]") &&
		getComputedStyle(%[1]s).pointerEvents !== "none"`, element(selector)))
	point := evaluate[[]float64](p, fmt.Sprintf(`{
		%s.scrollIntoView({block: "nearest"});
		const box = %[1]s.getBoundingClientRect();
		[box.x + box.width / 2, box.y + box.height / 2];
	}`, element(selector)))
	return point[0], point[1]
}

func (p *tab) hover(selector string) {
	p.t.Helper()
	x, y := p.centre(selector)
	p.do(chromedp.MouseEvent(chromedp.MouseMoved, x, y))
}

func (p *tab) click(selector string) {
	p.t.Helper()
	x, y := p.centre(selector)
	p.do(chromedp.MouseEvent(chromedp.MouseMoved, x, y), chromedp.MouseClickXY(x, y))
}

// fill replaces a field's text.
func (p *tab) fill(selector, text string) {
	p.t.Helper()
	p.click(selector)
	evaluate[bool](p, "!"+element(selector)+".select()")
	_, err := chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text})
	testenv.Must(p.t, err)
}

// press sends keys as a keyboard does: a capital has Shift down, and a key whose keydown is prevented types nothing.
func (p *tab) press(keys string) {
	p.t.Helper()
	for _, key := range keys {
		if unicode.IsUpper(key) {
			p.pressWith(shiftKey, key)
		} else {
			p.pressWith(0, key)
		}
	}
}

// These are the bits of the modifier keys in the DevTools protocol.
const (
	ctrlKey  = 2
	cmdKey   = 4
	shiftKey = 8
)

func (p *tab) pressWith(modifiers int64, key rune) {
	p.t.Helper()
	p.key(key, modifiers, input.DispatchKeyEventTypeKeyDown, false)
	p.key(key, modifiers, input.DispatchKeyEventTypeKeyUp, false)
}

// pressInCapsLock sends capitals without Shift.
func (p *tab) pressInCapsLock(keys string) {
	p.t.Helper()
	for _, key := range strings.ToUpper(keys) {
		p.pressWith(0, key)
	}
}

// hold keeps a key down for long enough to repeat.
func (p *tab) hold(key rune) {
	p.t.Helper()
	for i := range 6 {
		p.key(key, 0, input.DispatchKeyEventTypeKeyDown, i > 0)
	}
	p.key(key, 0, input.DispatchKeyEventTypeKeyUp, false)
}

// compose enters text through an input method, and accepts it with Enter and the given modifiers.
func (p *tab) compose(text string, modifiers int64) {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, input.ImeSetComposition, input.ImeSetCompositionParams{Text: text})
	testenv.Must(p.t, err)
	const takenByInputMethod = 229
	_, err = chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{
		Type: input.DispatchKeyEventTypeRawKeyDown, Key: "Enter", WindowsVirtualKeyCode: takenByInputMethod,
		Modifiers: modifiers,
	})
	testenv.Must(p.t, err)
	_, err = chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text})
	testenv.Must(p.t, err)
}

func (p *tab) key(key rune, modifiers int64, phase input.DispatchKeyEventType, repeat bool) {
	p.t.Helper()
	event := input.DispatchKeyEventParams{
		Type: phase, Key: string(key), Text: string(key), AutoRepeat: &repeat, Modifiers: modifiers,
	}
	if name, special := map[rune]string{'\r': "Enter", '\t': "Tab", '\x1b': "Escape"}[key]; special {
		event.Key, event.Code, event.WindowsVirtualKeyCode = name, name, int64(key)
	}
	if phase == input.DispatchKeyEventTypeKeyUp || key == '\t' || key == '\x1b' || modifiers&(ctrlKey|cmdKey) != 0 {
		event.Text = ""
	}
	_, err := chromedp.Call(p.ctx, input.DispatchKeyEvent, event)
	testenv.Must(p.t, err)
}

func row(id string) string { return fmt.Sprintf("#rows [data-id=%s]", id) }

func card(id string) string { return fmt.Sprintf("#card[data-id=%s]", id) }

// choose opens an action's card from the queue.
func (p *tab) choose(id string) {
	p.t.Helper()
	p.click(row(id))
	p.until(element(".chosen "+card(id)) + " !== null")
}

// openRows lists the rows that are not greyed out.
func (p *tab) openRows() []string {
	p.t.Helper()
	return evaluate[[]string](p, `[...document.querySelectorAll("#rows > :not(.settled)")].map((row) => row.dataset.id)`)
}

package pace

import "time"

// Background runs a read that can block beside a loop, one at a time. The zero value is ready.
// Only one goroutine may use it.
type Background[T any] struct {
	// result is nil unless a read is under way or has not been fetched.
	result chan T
	began  time.Time
}

// Start starts a read, unless the previous one has not been fetched yet.
func (b *Background[T]) Start(now time.Time, read func() T) {
	if b.result == nil {
		result := make(chan T, 1)
		b.result, b.began = result, now
		go func() { result <- read() }()
	}
}

// Fetch returns the result of the read, if one is under way and it comes within wait.
func (b *Background[T]) Fetch(wait time.Duration) (value T, ok bool) {
	if b.result == nil || (wait <= 0 && len(b.result) == 0) {
		return value, false
	}
	var timeout <-chan time.Time
	if len(b.result) == 0 {
		timeout = time.After(wait)
	}
	select {
	case value = <-b.result:
		b.result = nil
		return value, true
	case <-timeout:
		return value, false
	}
}

// Pending returns how long ago the read that has not been fetched was started, or 0.
func (b *Background[T]) Pending(now time.Time) time.Duration {
	if b.result == nil {
		return 0
	}
	return now.Sub(b.began)
}

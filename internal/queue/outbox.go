package queue

import (
	"context"
	"time"
)

// gatherTime is the least time between two batches. A lone message goes at once, and
// a flood costs Redis and the workers a fixed number of round trips.
const gatherTime = 5 * time.Millisecond

// outbox keeps Redis off the path of requests, so that they are accepted while it is down.
type outbox[Message any] chan Message

// send delivers batches until closing is closed, and then what is still waiting.
func (o outbox[Message]) send(ctx context.Context, closing <-chan struct{}, deliver func(context.Context, []Message)) {
	for {
		var batch []Message
		select {
		case first := <-o:
			batch = append(batch, first)
		case <-closing:
			if len(o) == 0 {
				return
			}
		}
		for range len(o) {
			batch = append(batch, <-o)
		}
		gathered := time.After(gatherTime)
		bounded, cancel := context.WithTimeout(ctx, redisTimeout)
		deliver(bounded, batch)
		cancel()
		<-gathered
	}
}

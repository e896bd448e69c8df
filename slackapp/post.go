package slackapp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/slack-go/slack"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

const (
	tick       = 500 * time.Millisecond
	trailBatch = 500
	// postingLane has no space, unlike the name of any notification's lane.
	postingLane = "slack-app"
	// The lease is renewed before it has less left than one action's turn can take.
	leaseLength, longestTurn = 45 * time.Second, 3 * callTimeout
	maxMentions              = 50
)

// poster keeps the channel's messages true. Of all servers, only the one that holds the lease posts. It stores no queue:
// on taking the lease it looks at every message that may be out of date, and then follows the audit log.
type poster struct {
	*App
	lease string
	// heldUntil is by this machine's clock, and never later than the lease's end by the database's.
	heldUntil time.Time
	// following is false until the poster has caught up, and position then says how far it has read.
	following bool
	position  int64
	// due lists the actions to look at, and queued is the same as a set.
	due    []string
	queued map[string]bool
}

func newPoster(a *App) *poster { return &poster{App: a, lease: rand.Text(), queued: map[string]bool{}} }

func (p *poster) run(ctx context.Context) {
	for ctx.Err() == nil {
		p.persist(ctx, "update the Slack channel", func() error { return p.catchUp(ctx) })
		sleep(ctx, tick)
	}
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	// If this fails, the lease runs out by itself.
	_ = p.Store.DB.Write(parting, func(tx *models.Tx) error { return tx.Exec("DELETE FROM lanes WHERE lease = ?", p.lease).Error })
}

// catchUp shows each action that is due. One that fails goes to the back, so that it holds up no other for long.
func (p *poster) catchUp(ctx context.Context) error {
	if held, err := p.hold(ctx); !held {
		return err
	}
	if err := p.gather(ctx); err != nil {
		return err
	}
	for len(p.due) > 0 && ctx.Err() == nil {
		if held, err := p.hold(ctx); !held {
			return err
		}
		id := p.due[0]
		p.due = p.due[1:]
		if err := p.show(ctx, id); err != nil {
			p.due = append(p.due, id)
			return err
		}
		delete(p.queued, id)
	}
	return nil
}

// hold takes or renews the lease, and reports whether there is time on it for a turn.
func (p *poster) hold(ctx context.Context) (held bool, err error) {
	asked := time.Now()
	if p.heldUntil.Sub(asked) > longestTurn {
		return true, nil
	}
	p.following = p.following && asked.Before(p.heldUntil) // Another server may have posted since.
	now, err := p.Store.DB.Now(ctx)
	if err != nil {
		return false, err
	}
	if other, err := models.Find[models.Lane](p.Store.DB.Read(ctx).Where("name = ? AND lease <> ? AND busy_until > ?", postingLane, p.lease, now)); other != nil || err != nil {
		return false, err
	}
	err = p.Store.DB.Write(ctx, func(tx *models.Tx) error {
		taken := tx.Exec(`INSERT INTO lanes (name, lease, busy_until) VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET
			lease = excluded.lease, busy_until = excluded.busy_until WHERE lanes.lease = excluded.lease OR lanes.busy_until <= ?`,
			postingLane, p.lease, now.Add(leaseLength), now)
		held = taken.RowsAffected == 1
		return taken.Error
	})
	if !held || err != nil {
		return false, err
	}
	p.heldUntil = asked.Add(leaseLength)
	return time.Until(p.heldUntil) > longestTurn, nil
}

const waitsForSlack = `status = 'pending' AND terms LIKE '%"slack":true%'`

// gather queues the actions whose messages may be missing or out of date.
func (p *poster) gather(ctx context.Context) (err error) {
	db := p.Store.DB.Read(ctx)
	if !p.following {
		if p.position, err = audit.End(db); err != nil {
			return err
		}
		err = p.queue(db.Raw(`SELECT id FROM actions WHERE ` + waitsForSlack + ` UNION SELECT id FROM slack_messages JOIN actions ON id = action_id
			WHERE finished_at = 0 OR erased_at > 0 OR actions.status <> slack_messages.status ORDER BY id`))
		if p.following = err == nil; err != nil {
			return err
		}
	}
	for {
		trail, next, err := audit.Trail(db, p.position, trailBatch)
		if len(trail) == 0 || err != nil {
			return err
		}
		var ids []string
		for _, trace := range trail {
			ids = append(ids, trace.ActionID)
		}
		err = p.queue(db.Raw(`SELECT id FROM actions WHERE id IN ? AND ((`+waitsForSlack+`)
			OR EXISTS (SELECT 1 FROM slack_messages WHERE action_id = actions.id)) ORDER BY id`, ids))
		if err != nil {
			return err
		}
		more := next-p.position >= trailBatch
		if p.position = next; !more {
			return nil
		}
	}
}

func (p *poster) queue(query *gorm.DB) error {
	var ids []string
	err := query.Scan(&ids).Error
	for _, id := range ids {
		if !p.queued[id] {
			p.queued[id], p.due = true, append(p.due, id)
		}
	}
	return err
}

// show brings one action's message up to date, and calls on those whose turn has come.
func (p *poster) show(ctx context.Context, id string) error {
	// Stopping must not come between sending and recording, or the message would go twice.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestTurn)
	defer cancel()
	card, err := p.Inbox.Card(ctx, auth.Operator(), id)
	if err != nil {
		return err
	}
	row, err := models.Find[models.SlackMessage](p.Store.DB.Read(ctx).Where("action_id = ?", id))
	if err != nil || (row == nil && (card.Action.Status != api.StatusPending || votes.RequireSlack(card.Action) != nil)) {
		return err
	}
	if row == nil {
		row = &models.SlackMessage{ActionID: id, Channel: p.channel}
	}
	err = p.write(ctx, row, card)
	// Someone has deleted the message or closed its channel, or it is too old to change.
	gone := row.Stamp != "" && refusedAs(err, "message_not_found", "cant_update_message", "edit_window_closed", "channel_not_found", "is_archived", "is_inactive")
	if gone || (err == nil && card.Action.ErasedAt != 0) {
		return p.Store.DB.Write(ctx, func(tx *models.Tx) error { return tx.Delete(row).Error })
	}
	if err != nil {
		return err
	}
	return p.mention(ctx, row, card)
}

func refusedAs(err error, codes ...string) bool {
	refusal, ok := errors.AsType[slack.SlackErrorResponse](err)
	return ok && slices.Contains(codes, refusal.Err)
}

func (p *poster) write(ctx context.Context, row *models.SlackMessage, card *inbox.Card) error {
	blocks := message(card, linkOnly(card), p.baseURL)
	encoded, err := json.Marshal(blocks)
	shown := canon.DigestBytes(encoded)
	if err != nil || shown == row.Shown {
		return err
	}
	err = p.send(ctx, row, titleOf(card.Action), blocks)
	if refusedAs(err, "invalid_blocks", "msg_blocks_too_long", "msg_too_long") {
		err = p.send(ctx, row, titleOf(card.Action), message(card, "Slack would not take its details.", p.baseURL))
	}
	if err != nil {
		return err
	}
	row.Status, row.Shown = card.Action.Status, shown
	return p.save(ctx, row)
}

// send posts or updates the message. Slack reads the title, which is what a phone shows, as markup, so it holds only our own words.
func (p *poster) send(ctx context.Context, row *models.SlackMessage, title string, blocks []slack.Block) error {
	content := []slack.MsgOption{slack.MsgOptionText(title, false), slack.MsgOptionBlocks(blocks...)}
	if row.Stamp != "" {
		_, _, _, err := p.slack.UpdateMessageContext(ctx, row.Channel, row.Stamp, content...)
		return err
	}
	channel, stamp, err := p.slack.PostMessageContext(ctx, row.Channel, append(content, slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl())...)
	if err == nil {
		row.Channel, row.Stamp = channel, stamp
	}
	return err
}

// mention names, in the message's thread, the linked people who can approve now and could not before. An update notifies no one.
func (p *poster) mention(ctx context.Context, row *models.SlackMessage, card *inbox.Card) error {
	var awaited, mentions []string
	if card.Action.Status == api.StatusPending {
		people, err := p.directory.PeopleInSlack(ctx, p.workspace)
		if err != nil {
			return err
		}
		awaited = slices.DeleteFunc(slices.Sorted(maps.Keys(people)), func(user string) bool { return card.Current.Permits(people[user], api.Approve) != nil })
	}
	if slices.Equal(awaited, row.Asked) {
		return nil
	}
	for _, user := range awaited {
		if !slices.Contains(row.Asked, user) && len(mentions) < maxMentions {
			mentions = append(mentions, "<@"+user+">")
		}
	}
	if len(mentions) > 0 {
		_, _, err := p.slack.PostMessageContext(ctx, row.Channel, slack.MsgOptionTS(row.Stamp), slack.MsgOptionText("Your turn to review: "+strings.Join(mentions, " "), false))
		if _, refused := errors.AsType[slack.SlackErrorResponse](err); refused {
			p.log.Warn("Slack refused to mention an action's reviewers", "action", row.ActionID, "error", err)
		} else if err != nil {
			return err
		}
	}
	row.Asked = awaited
	return p.save(ctx, row)
}

func (p *poster) save(ctx context.Context, row *models.SlackMessage) error {
	return p.Store.DB.Write(ctx, func(tx *models.Tx) error { return tx.Save(row).Error })
}

package notify

import (
	"fmt"
	"time"
)

// OperatorChange is a change to access that was made on the command line.
type OperatorChange struct {
	At   time.Time
	Text string
}

// letterOf words a mail.
func (s *Sender) letterOf(message Message) (letter, *Failure) {
	switch {
	case message.Invitation != "" && !s.HasLinks():
		return letter{}, failf("The worker lacks TWOKEY_BASE_URL, so it cannot write the link.")
	case message.Invitation != "":
		return letter{
			Title: "Choose your password for Twokey", Invitation: s.link("/invitations/" + message.Invitation),
			Lead: fmt.Sprintf("An admin has invited you, or has reset your account. This link works once, for %.0f hours. "+
				"Pass it to no one, not even an admin: whoever holds it can act as you.", message.InvitationLasts.Hours()),
		}, nil
	case len(message.OperatorChanges) > 0:
		return changesLetter(message.OperatorChanges), nil
	}
	return s.compose(message.Notices), nil
}

func changesLetter(changes []OperatorChange) letter {
	l := letter{
		Title: "Access to Twokey was changed on the command line",
		Lead:  "No second person approves such a change. If you did not expect it, find out who has access to the server.",
	}
	for _, change := range changes[:min(len(changes), maxItems)] {
		l.Lines = append(l.Lines, change.At.UTC().Format("2 Jan at 15:04 UTC: ")+line(change.Text, maxSentence))
	}
	if left := len(changes) - len(l.Lines); left > 0 {
		l.More = fmt.Sprintf("And %d more.", left)
	}
	return l
}

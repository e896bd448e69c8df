package handlers

// The forms are empty and the paths name no one, so whoever is admitted gets 404 or 422.
var adminAccess = map[string]access{
	"GET /admin":         adminsGet(200),
	"POST /admin/pause":  adminsGet(422),
	"POST /admin/resume": adminsGet(404),

	"GET /admin/people":                  adminsGet(200),
	"POST /admin/people":                 adminsGet(422),
	"GET /admin/people/:person":          adminsGet(404),
	"POST /admin/people/:person":         adminsGet(404),
	"POST /admin/people/:person/disable": adminsGet(404),
	"POST /admin/people/:person/enable":  adminsGet(404),
	"POST /admin/people/:person/reset":   adminsGet(404),
	"POST /admin/people/:person/confirm": adminsGet(404),
	"POST /admin/people/:person/unlink":  adminsGet(404),

	"POST /admin/people/:person/remove-passkey": adminsGet(404),

	"GET /admin/agents":         adminsGet(200),
	"POST /admin/agents":        adminsGet(422),
	"GET /admin/agents/edit":    adminsGet(404),
	"POST /admin/agents/edit":   adminsGet(404),
	"POST /admin/agents/rotate": adminsGet(404),
	"POST /admin/agents/revoke": adminsGet(404),

	"POST /actions/:id/collect": adminsGet(403), // The action is an agent's.

	"GET /admin/notifications":       adminsGet(200),
	"POST /admin/notifications/test": adminsGet(404),

	"GET /admin/policy":          {toSignIn, toSignIn, toSignIn, 403, 403, 200, 200},
	"POST /admin/policy":         adminsGet(422),
	"GET /admin/policy/:version": {toSignIn, toSignIn, toSignIn, 403, 403, 404, 404},

	"GET /account":                peopleGet(200),
	"GET /download":               peopleGet(404),
	"POST /account/profile":       peopleGet(303),
	"POST /account/password":      peopleGet(422),
	"POST /account/tokens":        peopleGet(422),
	"POST /account/tokens/revoke": peopleGet(404),

	"GET /signin/passkey/options":   everyone(200),
	"POST /signin/passkey":          everyone(422), // This site's address is an IP address.
	"GET /account/passkeys/options": peopleGet(422),
	"POST /account/passkeys":        peopleGet(422),
	"POST /account/passkeys/remove": peopleGet(404),

	"POST /account/slack":        peopleGet(404), // This site has no Slack app.
	"POST /account/slack/finish": peopleGet(422),
	"POST /account/slack/unlink": peopleGet(303),
}

func adminsGet(status int) access { return access{toSignIn, toSignIn, toSignIn, 403, 403, 403, status} }

func peopleGet(status int) access {
	return access{toSignIn, toSignIn, toSignIn, status, status, status, status}
}

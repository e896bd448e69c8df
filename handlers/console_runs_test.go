package handlers

var runsAccess = map[string]access{
	"GET /runs/:run":                       {toSignIn, toSignIn, toSignIn, 200, 404, 200, 200},
	"POST /runs/:run/stop":                 {toSignIn, toSignIn, toSignIn, 303, 404, 403, 303},
	"POST /runs/:run/grants/:grant/revoke": {toSignIn, toSignIn, toSignIn, 404, 404, 403, 404}, // There is no such grant.
	"POST /actions/:id/stop-run":           {toSignIn, toSignIn, toSignIn, 303, 404, 403, 303},
}

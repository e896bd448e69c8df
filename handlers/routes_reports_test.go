package handlers

var reportsAccess = map[string]access{
	"GET /history":        {toSignIn, toSignIn, toSignIn, 200, 200, 200, 200},
	"GET /history/export": {toSignIn, toSignIn, toSignIn, 200, 200, 200, 200},
	"GET /insights":       {toSignIn, toSignIn, toSignIn, 403, 403, 200, 200},
}

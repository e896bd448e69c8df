package auth

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// AccessToken is what an OAuth access token proves. It holds nothing that could be sent as a credential.
type AccessToken struct {
	Issuer, Client string
	// Identity and OnBehalfOf name its person. They are empty if the client got the token for itself.
	Identity, OnBehalfOf string
	// Aliases holds the other addresses in it. They prove nothing, but whoever has one cannot approve.
	Aliases []string
}

// IsOwnCredential reports whether a bearer credential has the form of an agent's key or a person's token.
func IsOwnCredential(secret string) bool {
	return strings.HasPrefix(secret, agentKeyPrefix) || strings.HasPrefix(secret, tokenPrefix)
}

// OAuthCaller returns the agent to which an access token's client is mapped, with the token's person.
func (d *Directory) OAuthCaller(ctx context.Context, issuer *TokenIssuer, token string) (Caller, error) {
	subject, said, err := issuer.verify(ctx, token)
	if err != nil {
		return Caller{}, err
	}
	proof := AccessToken{Issuer: issuer.Issuer, Client: said.client()}
	agent, err := d.agentOfClient(ctx, issuer, proof.Client)
	if err != nil {
		return Caller{}, err
	}
	if subject != proof.Client {
		proof.Identity = models.IdentityOf(issuer.Issuer, subject)
		if proof.OnBehalfOf, err = d.nameOf(ctx, issuer, subject, said); err != nil {
			return Caller{}, err
		}
		proof.Aliases = slices.DeleteFunc(said.addresses(issuer.PersonClaim), func(address string) bool { return address == proof.OnBehalfOf })
	}
	return Caller{Agent: agent, Token: proof}, nil
}

// agentOfClient refuses with "forbidden", since a client would answer "unauthenticated" by getting another such token.
func (d *Directory) agentOfClient(ctx context.Context, issuer *TokenIssuer, client string) (*models.Agent, error) {
	refuse := func(format string, args ...any) (*models.Agent, error) {
		return nil, api.Problemf(api.ProblemForbidden, format, args...)
	}
	name, mapped := issuer.Clients[client]
	if !mapped {
		return refuse("The OAuth client %.255q is not mapped to an agent. Twokey's operator must add it to TWOKEY_MCP_CLIENTS, as CLIENT=AGENT.", client)
	}
	switch agent, err := d.agentsByName.Load(ctx, name); {
	case err != nil:
		return nil, err
	case agent == nil:
		return refuse("TWOKEY_MCP_CLIENTS maps this client to the agent %s, which does not exist. An admin can create it with `twokey agent add`.", name)
	case agent.RevokedAt != 0:
		return refuse("TWOKEY_MCP_CLIENTS maps this client to the agent %s, which is revoked. An admin can restore it with `twokey agent rotate`.", name)
	case agent.KeySuspended:
		return refuse("%s", errSuspended.Detail)
	default:
		return agent, nil
	}
}

// nameOf returns an address that the issuer or a linked account vouches for, or else the subject.
func (d *Directory) nameOf(ctx context.Context, issuer *TokenIssuer, subject string, said claims) (string, error) {
	vouched := said.verifiedEmail()
	if issuer.PersonClaim != EmailClaim {
		vouched = plainAddress(claim[string](said, issuer.PersonClaim))
	}
	if vouched != "" {
		return vouched, nil
	}
	switch linked, err := personLinkedTo(d.db.Read(ctx), issuer.Issuer, subject); {
	case err != nil:
		return "", err
	case linked != nil:
		return linked.Email, nil
	case strings.Contains(subject, "@"):
		return "subject:" + subject, nil // No rule or reviewer must take it for a verified address.
	}
	return subject, nil
}

func badToken(format string, args ...any) error {
	return api.Problemf(api.ProblemUnauthenticated, format, args...)
}

// verify returns the subject and the claims of a valid access token.
func (i *TokenIssuer) verify(ctx context.Context, raw string) (subject string, said claims, err error) {
	var standard jwt.Claims
	token, err := jwt.ParseSigned(raw, publicKeyAlgorithms)
	if err != nil || token.UnsafeClaimsWithoutVerification(&standard, &said) != nil {
		return "", nil, badToken("The credential is neither an agent's key nor a JWT signed with a public-key algorithm. "+
			"The issuer must give JWT access tokens for %s.", i.Audience)
	}
	if standard.Issuer != i.Issuer {
		return "", nil, badToken("The token is from the issuer %.255q, and TWOKEY_MCP_ISSUER is %s.", standard.Issuer, i.Issuer)
	}
	if err := i.checkSignature(ctx, raw); err != nil {
		return "", nil, err
	}
	switch now := time.Now(); {
	case isIDToken(token, standard, said):
		err = badToken("This is an ID token. Send an access token for %s.", i.Audience)
	case !standard.Audience.Contains(i.Audience):
		err = badToken("The token is for another resource: its audience is %.255q, and must be %s.", strings.Join(standard.Audience, " "), i.Audience)
	case standard.Expiry == nil:
		err = badToken("The token has no expiry.")
	case !now.Before(standard.Expiry.Time()):
		err = badToken("The token expired at %s.", standard.Expiry.Time().UTC().Format(time.RFC3339))
	case standard.NotBefore.Time().After(now.Add(clockSkew)):
		err = badToken("The token is not valid until %s.", standard.NotBefore.Time().UTC().Format(time.RFC3339))
	case said["cnf"] != nil:
		err = badToken("The token is bound to a key or a certificate, which Twokey cannot check. Send a bearer token.")
	case said.client() == "":
		err = badToken("The token names no client in client_id, azp, cid or appid.")
	case !usableSubject(standard.Subject):
		err = badToken("The token has no usable subject.")
	}
	return standard.Subject, said, err
}

// isIDToken matters where the audience is a client's id, as with Entra. Most providers do not give their access
// tokens the type of RFC 9068. But an ID token has no scope, and is addressed to its client if it names one at all.
func isIDToken(token *jwt.JSONWebToken, standard jwt.Claims, said claims) bool {
	kind, _ := token.Headers[0].ExtraHeaders["typ"].(string)
	if strings.HasSuffix(strings.ToLower(kind), "at+jwt") || said["scope"] != nil || said["scp"] != nil {
		return false
	}
	return said.client() == "" || standard.Audience.Contains(said.client())
}

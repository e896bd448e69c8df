package audit

// CredentialsReinstated says that the operator let the credentials of a restored backup work again.
const CredentialsReinstated Type = "database.credentials_reinstated"

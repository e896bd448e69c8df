// Asks the browser for a new passkey, or for a signature.

/** @type {Record<string, string>} */
const FAULTS = {
  NotAllowedError: "No passkey was used, so nothing was sent. It was cancelled, or this device has no passkey that will do and can check who you are.",
  InvalidStateError: "This device already holds one of your passkeys.",
  SecurityError: "Passkeys do not work at this address. Open Twokey at its own host name, and not by an IP address.",
};
const UNSUPPORTED = "This browser cannot use passkeys here. They need a current browser, and https or localhost.";

/**
 * Returns the browser's answer as JSON, or else why there is none.
 * @param {string} options the server's, as JSON. Those for a new passkey name its user
 * @returns {Promise<{ answer: string, fault: string }>}
 */
export async function usePasskey(options) {
  if (!globalThis.PublicKeyCredential?.parseRequestOptionsFromJSON) return { answer: "", fault: UNSUPPORTED };
  try {
    const asked = JSON.parse(options);
    const credential = asked.user
      ? await navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(asked) })
      : await navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(asked) });
    return { answer: JSON.stringify(credential), fault: "" };
  } catch (error) {
    return { answer: "", fault: (error instanceof Error && FAULTS[error.name]) || `The passkey could not be used. ${error}` };
  }
}

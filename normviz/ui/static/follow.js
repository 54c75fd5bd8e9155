// Keeps a part of the screen in step with what is in view, by asking Python for it.

/**
 * Returns a function to call whenever the part may be out of date. One request is in flight at a time, and only an
 * answer for what is still in view is shown. Until then the element is marked as busy, and CSS fades it out.
 *
 * @template T
 * @param {HTMLElement} element
 * @param {object} part
 * @param {() => string | false} part.subject What it should show; false while it is out of sight.
 * @param {() => unknown} [part.version] Another version of the same subject is fetched without fading the old one.
 * @param {() => Promise<T>} part.ask
 * @param {(answer: T, isNewSubject: boolean) => void} part.show
 * @param {(message: string) => void} part.fail
 */
export function follow(element, { subject, version = () => 0, ask, show, fail }) {
  /** @type {{ subject?: string, version?: unknown }} */
  let shown = {};
  let isAsking = false;

  return async function update() {
    const wanted = { subject: subject(), version: version() };
    if (wanted.subject === false) return;
    const isNewSubject = wanted.subject !== shown.subject;
    element.ariaBusy = String(isNewSubject);
    if (isAsking || (!isNewSubject && wanted.version === shown.version)) return;
    isAsking = true;
    const present = await ask().then(
      (answer) => () => show(answer, isNewSubject),
      (error) => () => fail(error.message),
    );
    isAsking = false;
    if (subject() === wanted.subject) {
      shown = { subject: wanted.subject, version: wanted.version };
      element.ariaBusy = "false";
      present();
    }
    await update();
  };
}

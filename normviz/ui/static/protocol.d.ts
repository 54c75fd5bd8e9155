// What passes between Python and the browser. These names are global, so the modules use them without an import.

/** The synced traits of inspector.py. All but `selected` have a leading underscore there. */
interface Traits {
  /** The id of the match in view; empty for the whole model. */
  selected: string;
  /** Empty until a model is open. */
  header: Partial<Header>;
  rows: Row[];
  /** By the match's id, what decisions have changed in its row. */
  amendments: Record<string, Partial<Row>>;
  /** One letter for each row. */
  statuses: string;
  /** By the match's id, for those that are measured with the present settings. */
  scores: Record<string, Score>;
  /** It grows whenever there may be new figures to ask for. */
  measured: number;
  task: Task;
  notice: Partial<Notice>;
  /** It tells the picture that a saved notebook keeps of this inspector from those of others. */
  key: string;
}

/** The `do_` functions of actions/: their keyword arguments, the buffers sent along, and the result. */
interface Actions {
  // converting.py
  set_precision(args: { precision: string }): null;
  convert(): null;
  keep_regions(args: { count: number }): null;
  // deciding.py
  decide(args: { status: Decision }): null;
  decide_many(args: { ids: string[]; status: Decision; form: string | null }): null;
  undo(): string[];
  redo(): string[];
  recommend(): null;
  // files.py
  models(): Models;
  open(args: { path: string } | { example: string }): null;
  return_to(args: { number: number }): null;
  upload_folder(args: { names: string[] }): number;
  upload(args: { folder: number; name: string }, buffers: ArrayBuffer[]): null;
  open_upload(args: { folder: number; names: string[] }): null;
  catch_up(): null;
  names(): { folder: string; names: Record<Saveable, string> };
  code(): string;
  save(args: { what: Saveable; path: string; is_confirmed: boolean }): Confirm | null;
  load_decisions(args: { path: string; is_confirmed: boolean }): Confirm | null;
  extract(args: { what: string | null; folder: string }): null;
  // mapping.py
  map(args: { toggled: string[]; colour: Colour; width: number }): ModelMap;
  facts(): Html;
  find(args: { text: string }): MapHit[];
  // measuring.py
  watch(): null;
  measure(): null;
  compare(): null;
  check(): null;
  audit(): null;
  profile(): null;
  statistics(args: { key: string; tensor: string }): null;
  accept_fixes(): null;
  accept_cure(): null;
  cancel(): null;
  forms(): Forms;
  figures(args: { part: "accuracy" | "speed" }): Html;
  results(): Record<"compare" | "check" | "audit" | "convert" | "rank", WholeResult | null> & Remedies;
  // mixing.py
  set_changes(args: { path: string }): null;
  rank(): null;
  take_changes(args: { count: number }): null;
  // settings.py
  retarget(args: { target: string }): null;
  limit_opset(args: { opset: number }): null;
  providers(): { known: string[]; chosen: string[]; python: string };
  set_providers(args: { chosen: string[]; python: string }): null;
  inputs(): { fields: InputFields; folder: string; declared: string[] };
  set_inputs(args: InputFields): null;
  // viewing.py
  picture(args: Walk & { width: number; height: number }): { svg: Html; scale: number };
  details(args: { key: string }): { html: Html; walk: string };
  search(args: { text: string }): Hit[];
  lesson(): Lesson;
  offline_lesson(): string;
  settle(): null;
  netron_viewer(): WithBuffers<string[]>;
  netron_model(args: { side: Side; drawn: string }): WithBuffers<NetronModel>;
}

type Action = keyof Actions;
type Arguments<A extends Action> = Parameters<Actions[A]>;
type Result<A extends Action> = ReturnType<Actions[A]>;
type WithBuffers<T> = { result: T; buffers: Uint8Array[] };

/** What was on the screen: the snapshot, the match, and its form or else the chain. */
type Subject = { revision: number; id: string; picked: string | null };
/** A command is something that the user did. Any other request only fills the screen. */
type Question = { request: string; action: Action; subject: Subject; arguments: object; isCommand: boolean };
/** `revision` is the newest once the request is done. */
type Reply = { revision: number; result?: unknown; error?: string };
/** The heading of one message of a reply. `sizes` are those of the reply's JSON and of each of its buffers. */
type Piece = { request: string; sizes: number[]; offset: number };

/** Markup in which Python has escaped all text. */
type Html = string;
/** A question, after which the request may come again as confirmed. `verb` goes on the button. */
type Confirm = { text: string; verb: string };
type Decision = "open" | "accepted" | "rejected";
type Status = Decision | "refused";
type Tone = "good" | "plain" | "warn" | "bad";
type Saveable = "model" | "decisions" | "report";
type Side = "before" | "after";

interface Header {
  name: string;
  path: string;
  /** The number of the model in view, among those that were opened. */
  document: number;
  /** The number of the snapshot that all traits show. */
  revision: number;
  /** It grows whenever the model, the target or the shapes change, even if the rows stay the same. */
  edition: number;
  /** Why the decisions file cannot be kept up to date; empty while it can. */
  unsaved: string;
  /** Until then the rows are a preview, and `progress` says how far the model is read. */
  isReady: boolean;
  progress: string;
  tally: string;
  change: string;
  target: string;
  /** What each target is for, by its name. */
  targets: Record<string, string>;
  precision: string;
  precisions: string[];
  converts: boolean;
  /** The path or name of the second model, whose changes are matches; empty if there is none. */
  second: string;
  /** The id of the change that does the most harm, once the changes are ranked on the present inputs. */
  worst: string;
  opset: number;
  /** Those to choose from, the highest first; none unless the target lowers the model. */
  opsets: number[];
  providers: string;
  inputs: string;
  /** It changes with any setting that figures depend on. */
  settings: string;
  /** It changes with the chains that audits have found to break. */
  audits: string;
  canUndo: boolean;
  canRedo: boolean;
}

interface Row {
  id: string;
  family: string;
  kind: string;
  summary: string;
  /** The accepted form, or the one that accepting would take; null if it is refused. */
  form: string | null;
  forms: string[];
  reason: string | null;
  /** A few words on why Recommend has not accepted it; empty unless it has looked at it and left it. */
  advice: string;
  /** False for a place that would break in float16, whose remedies are measured with the whole model. */
  isLocal: boolean;
  /** It counts as refused, but only because the target wants it as it is. */
  stays: boolean;
  group: string;
  label: string;
  /** The last name of its path, if the label leaves that out. */
  ending: string;
}

interface Forms {
  /** The cells of the heading. */
  head: Html;
  /** The chain first, whose form is null. None for a look-alike. */
  rows: { form: string | null; summary: string; badges: Html; cells: Html }[];
  findings: string[];
  basis: string;
  canMeasure: boolean;
  notes: string[];
  warnings: string[];
}

type Score = { error: number | null; time: number | null; tone: Tone; text: Partial<Record<Order, string>> };
/** `cure` is the form that cures the origin of the check, and `fixes` the number of those of the audit. */
type Remedies = { hasOrigin: boolean; cure: string | null; fixes: number };
type Order = "graph" | "error" | "time";
type Task = { message: string; pending: Purpose[] };
type Measurement = "measure" | "compare" | "check" | "audit" | "convert" | "rank" | "profile" | "statistics";
type Purpose = Measurement | "watch" | "recommend" | "extract" | "save";
type Colour = "status" | "time" | "error" | "providers" | "float16" | "size";
/** `needs` is the measurement that the colours wait for, and `isQuick` whether it may be started unasked. */
type ModelMap = {
  svg: Html;
  legend: Html;
  about: string;
  needs: "profile" | "compare" | "check" | "audit" | "rank" | "";
  isQuick: boolean;
};
/** `card` is the key of the card that holds it, and `key` its node's. `toggled` opens the modules around that. */
type MapHit = { op: string; name: string; card: string; toggled: Record<string, boolean>; key: string };
type Notice = { text: string; tone: Tone; serial: number };
/** `changed` names what is no longer as it was measured, and is empty if the result holds. */
type WholeResult = { html: Html; conditions: string; changed: string };
/** `focus` is the key of a node, or empty for the match. */
type Walk = { focus: string; radius: number };
/** `match` is the id of the chain that holds the node, or empty. */
type Hit = { key: string; op: string; name: string; match: string };
/** `strips` are the chain and then the form, and `lit` the key of a page's nodes. */
type Lesson = { pages: { title: string; html: Html; lit: string; isForm: boolean }[]; strips: Html[] };
type NetronModel = { about: string; outputs: string[]; version: string };
type InputFields = Record<"inputs" | "expected" | "dims" | "seed" | "tolerance" | "shapes", string>;
type Models = {
  folder: string;
  nearby: string[];
  /** A description by the example's name. */
  examples: Record<string, string>;
  opened: { name: string; path: string; tally: string }[];
};

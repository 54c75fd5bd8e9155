// What passes between Python and the browser. These names are global, so the modules use them without an import.

/** The synced traits of inspector.py. All but `selected` have a leading underscore there. */
interface Traits {
  /** The id of the match in view; empty for the whole model. */
  selected: string;
  header: EmptyHeader | Header;
  rows: Row[];
  /** One letter for each row. */
  statuses: string;
  /** By the match's id, for those that are measured. */
  scores: Record<string, Score>;
  // These four start out empty.
  detail: Partial<Detail>;
  evidence: Partial<Evidence>;
  task: Partial<Task>;
  notice: Partial<Notice>;
}

/** The `do_` methods of actions.py: their keyword arguments, the buffers sent along, and the result. */
interface Actions {
  shown(): null;
  ping(): null;
  open(args: { path: string } | { example: string }): null;
  upload(args: { name: string; offset: number }, buffers: ArrayBuffer[]): string;
  decide(args: { ids: string[]; status: Decision; form?: string }): null;
  undo(): string[];
  retarget(args: { target: string }): null;
  limit_opset(args: { opset: number }): null;
  pick(args: { key: string; form: string }): null;
  look(args: { focus: string } | { wider: 1 | -1 }): null;
  details(args: { key: string }): { html: string; walkable: boolean };
  search(args: { text: string }): Hit[];
  lesson(args: { key: string }): Lesson;
  svg(): string;
  code(): string;
  options(): MeasureOptions;
  measure(args: { key: string; changes?: MeasureOptions }): null;
  recommend(): null;
  cancel(): null;
  names(): { folder: string; names: Record<Saveable, string> };
  save(args: { what: Saveable; path: string; overwrite: boolean }): string[];
  load_decisions(args: { path: string }): null;
  netron_viewer(): WithBuffers<string[]>;
  netron_model(args: { side: Side }): WithBuffers<string[]>;
}

type Action = keyof Actions;
type Arguments<A extends Action> = Parameters<Actions[A]>;
type Result<A extends Action> = ReturnType<Actions[A]>;
type WithBuffers<T> = { result: T; buffers: DataView[] };

type Question = { request: string; action: Action; arguments: object };
type Reply = { request: string; result?: unknown; error?: string };

type Decision = "open" | "accepted" | "rejected";
type Status = Decision | "refused";
type Saveable = "model" | "decisions" | "report";
type Side = "before" | "after";

/** Until a model is open. */
interface EmptyHeader {
  name?: undefined;
  /** A description by the example's name. */
  examples: Record<string, string>;
}

interface Header {
  name: string;
  change: string;
  /** Such as "2 accepted", one for each status. */
  tally: string[];
  target: string;
  /** A label by the target's name. */
  targets: Record<string, string>;
  opset: number;
  /** Those to choose from, the highest first; none unless the target lowers the model. */
  opsets: number[];
  canUndo: boolean;
}

interface Row {
  id: string;
  summary: string;
  kind: string;
  exact: boolean;
  /** The accepted form, or the one that accepting would take; empty if it is refused. */
  form: string;
  forms: string[];
  /** Whether Recommend found the chain better than its forms. */
  keepChain: boolean;
  /** It counts as refused, but only because the target wants it as it is. */
  isAtItsBest: boolean;
  group: string;
  label: string;
  /** Where it lies in the model, from 0 to 1. */
  place: number;
  reason: string | null;
}

interface Score {
  error: number;
  time: number | null;
  text: { error: string; time: string };
}

interface Detail {
  id: string;
  /** The form in view; empty if there is none. */
  form: string;
  /** A sentence on that form. */
  about: string;
  /** HTML. */
  notes: string;
  panes: { heading: string; svg: string }[];
  radius: number;
  walking: boolean;
}

/** Only `id` is there until something is measured. `cards`, `accuracy` and `speed` are HTML. */
interface Evidence {
  id: string;
  cards: string;
  accuracy: string;
  speed: string;
  warnings: string[];
}

type Task = { message: string; cancellable: boolean };
type Notice = { text: string; tone: "good" | "plain" | "warn" | "bad"; serial: number };
type Hit = { key: string; op: string; name: string };
type Lesson = { pages: { title: string; html: string }[]; checks: string };
type MeasureOptions = { inputs: string; tolerance: number | null; seed: number };

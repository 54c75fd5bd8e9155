// Types that the modules share and Python does not see. These names are global too.

/** The text of each module by its file name. Only loader.js has it. */
declare const SOURCES: Record<string, string>;

type RenderContext = { model: WidgetModel; el: HTMLElement };
type ModelListener = (piece: Piece, buffers: ArrayBufferView[]) => void;

/** The part of anywidget's model that kernel.js uses. */
interface WidgetModel {
  get(name: string): unknown;
  set(name: "selected", value: string): void;
  save_changes(): void;
  send(question: Question, callbacks: undefined, buffers: ArrayBuffer[]): void;
  on(event: string, listener: ModelListener): void;
  off(event: string, listener: ModelListener): void;
}

type Match = Row & { status: Status; score?: Score };

/**
 * `show` is called whenever the tab comes into view. `tools` then appears beside the tabs.
 * A click on the tab gives `takesKeys` the focus, so that arrows no longer go from tab to tab.
 */
type Tab = { element: HTMLElement; show: () => void; tools?: HTMLElement; takesKeys?: HTMLElement };

// The messages to and from Netron's frame. With an empty model, the one that is drawn stays.
type DrawRequest = { model: Uint8Array; outputs: string[] } | { export: true };
type DrawReply = { selected?: number; svg?: string; error?: string };
type KeyPress = { key: string; repeat: boolean };

// What `h` takes and gives.
type Tags = HTMLElementTagNameMap;
type TagWithClasses = keyof Tags | `${keyof Tags}.${string}`;
type ElementOf<N> = Tags[(N extends `${infer Tag}.${string}` ? Tag : N) & keyof Tags];
type Handlers = { [E in keyof HTMLElementEventMap as `on${E}`]?: (event: HTMLElementEventMap[E]) => void };
type Attributes = Handlers & Record<string, string | number | boolean | undefined | ((event: never) => void)>;
type Child = Node | string | false | null | undefined;

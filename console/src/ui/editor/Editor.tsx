import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { Annotation, Compartment, type Extension, type Text } from "@codemirror/state";
import { Decoration, drawSelection, EditorView, keymap, lineNumbers } from "@codemirror/view";
import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { look } from "./look";

export interface Mark {
  /** From 1. */
  line: number;
  tone: "bad" | "warn";
}

interface Props {
  label: string;
  value: string;
  onChange: (value: string) => void;
  /** Called on Ctrl-Enter or Cmd-Enter. */
  onSubmit: () => void;
  language: Extension;
  marks?: Mark[];
  /** Text whose first occurrence has the cursor when the editor opens. */
  startAt?: string;
  /** Whether a new `value` may be somebody else's work, which Undo must not take back. */
  isShared?: boolean;
}

const language = new Compartment();
const marking = new Compartment();
const undoing = new Compartment();

/** Tells the page's own changes to the text from a person's. */
const fromPage = Annotation.define<true>();

/**
 * CodeMirror, in a shadow root. There it styles itself with adopted sheets; in the document it would add
 * a `<style>`, which the content security policy forbids. Tab is left to move the focus.
 */
export function Editor(props: Props): VNode {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    if (!host.current) return;
    const created = (view.current = createView(
      host.current.attachShadow({ mode: "open" }),
      () => latest.current,
    ));
    return () => created.destroy();
  }, []);

  useLayoutEffect(() => {
    const text = view.current?.state.doc;
    if (!text || text.toString() === props.value) return;
    view.current?.dispatch({
      changes: { from: 0, to: text.length, insert: props.value },
      annotations: fromPage.of(true),
    });
    if (latest.current.isShared && view.current) forgetHistory(view.current);
  }, [props.value]);

  useLayoutEffect(
    () => view.current?.dispatch({ effects: language.reconfigure(props.language) }),
    [props.language],
  );

  useLayoutEffect(() => {
    const marks = props.marks ?? [];
    const decorations = EditorView.decorations.compute(["doc"], ({ doc }) => decorate(doc, marks));
    view.current?.dispatch({ effects: marking.reconfigure(decorations) });
  }, [props.marks]);

  return <div ref={host} class="editor" />;
}

/** CodeMirror drops an extension's state only when the extension is taken out. */
function forgetHistory(view: EditorView): void {
  view.dispatch({ effects: undoing.reconfigure([]) });
  view.dispatch({ effects: undoing.reconfigure(history()) });
}

function createView(root: ShadowRoot, props: () => Props): EditorView {
  const { label, value, startAt } = props();
  const start = startAt ? value.indexOf(startAt) : -1;
  function submit(): boolean {
    props().onSubmit();
    return true;
  }
  const view = new EditorView({
    root,
    parent: root,
    doc: value,
    selection: { anchor: Math.max(0, start) },
    scrollTo: start < 0 ? undefined : EditorView.scrollIntoView(start, { y: "nearest", yMargin: 80 }),
    extensions: [
      look,
      lineNumbers(),
      undoing.of(history()),
      drawSelection(),
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": label }),
      keymap.of([{ key: "Mod-Enter", run: submit }, ...defaultKeymap, ...historyKeymap]),
      EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
      language.of([]),
      marking.of([]),
      EditorView.updateListener.of(({ docChanged, transactions, state }) => {
        const isTyped = docChanged && !transactions.some((change) => change.annotation(fromPage));
        if (isTyped) props().onChange(state.doc.toString());
      }),
    ],
  });
  if (start >= 0) view.focus();
  return view;
}

/** Left to itself, Chromium gives what is typed the old text's colour, in an inline style that the policy forbids. */
function typeOverSelection({ inputType, data, cancelable }: InputEvent, view: EditorView): boolean {
  if (inputType !== "insertText" || data === null || !cancelable || view.state.selection.main.empty)
    return false;
  view.dispatch(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
  return true;
}

function decorate(text: Text, marks: Mark[]): ReturnType<typeof Decoration.set> {
  const ranges = marks.map(({ line, tone }) => {
    const { from } = text.line(Math.min(text.lines, Math.max(1, line)));
    return Decoration.line({ class: `${tone}-line` }).range(from);
  });
  return Decoration.set(ranges, true);
}

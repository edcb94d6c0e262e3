import { render } from "preact";
import { App } from "./app/App";
import { watchToken } from "./app/leaving";
import "./styles/index.css";

watchToken();
render(<App />, document.body);

import { render } from "preact";
import { App } from "./app/App";
import { watchToken } from "./app/leaving";
import { returnFromProvider } from "./app/provider";
import "./styles/index.css";

watchToken();
returnFromProvider();
render(<App />, document.body);

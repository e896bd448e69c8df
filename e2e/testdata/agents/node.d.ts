// The examples use no more of Node.js than this.
declare const process: { argv: string[]; env: Record<string, string | undefined> };
